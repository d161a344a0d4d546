"""From specs to the columns that they need, and from parsed columns to the value of each spec."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aiorecords.formats.example import partitions
from aiorecords.formats.example.columns import Column, Fault, Layout, Parsed, feature_title
from aiorecords.formats.example.features import (
    MAX_VALUES,
    FeatureSpec,
    FixedLenFeature,
    FixedLenSequenceFeature,
    KeyedPartition,
    RaggedFeature,
    RawFeature,
    SparseFeature,
    VarLenFeature,
)
from aiorecords.formats.example.partitions import CellError
from aiorecords.values.composite import Ragged


class Field:
    """One entry of a user's dict of specs. It adds what it needs to `columns`."""

    def __init__(self, name: str, spec: FeatureSpec, in_lists: bool, columns: list[Column]) -> None:
        self.name = name
        self.spec = spec
        self.in_lists = in_lists
        self.first_column = len(columns)
        columns += _columns_for(name, spec, in_lists)
        self._numbers = range(self.first_column, len(columns))

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.spec, FixedLenFeature | RawFeature)

    def values(self, parsed: Parsed) -> tuple[list[Any], Fault | None]:
        """The value for each batch, or each lone record, up to the first whose stored parts do not fit together."""
        if self.is_fixed:
            return parsed.fixed(self.first_column), None
        if isinstance(self.spec, FixedLenSequenceFeature):
            return parsed.padded(self.first_column, self.spec.shape), None
        if isinstance(self.spec, VarLenFeature):
            return parsed.sparse(self.first_column, self.in_lists), None
        values: list[Any] = []
        for stored in zip(*(parsed.ragged(number, self.in_lists) for number in self._numbers), strict=True):
            try:
                values.append(self._combine(*stored, is_batch=parsed.splits is not None))
            except CellError as error:
                start = len(values) if parsed.splits is None else parsed.splits[len(values)]
                name = feature_title(self.name, self.in_lists)
                return values, Fault(start + error.cell, f"{name} does not fit together: {error.problem}.")
        return values, None

    def _combine(self, rows: Ragged, *others: Ragged, is_batch: bool) -> Any:
        if isinstance(self.spec, SparseFeature):
            return partitions.merge_sparse(self.spec, rows, others, is_batch)
        assert isinstance(self.spec, RaggedFeature)
        flat = rows.values.values if isinstance(rows.values, Ragged) else rows.values
        if len(flat) > MAX_VALUES and self.spec.row_splits_dtype == "int32":
            raise CellError(0, f"its batch has {len(flat)} values, which needs row_splits_dtype='int64'")
        if self.spec.partitions:
            rows = _partition_steps(self.spec, rows, others) if self.in_lists else _partition(self.spec, rows, others)
        return rows if is_batch else rows.values


def _columns_for(name: str, spec: FeatureSpec, in_lists: bool) -> Iterator[Column]:
    if isinstance(spec, FixedLenFeature):
        required = spec.default_value is None
        yield Column(name, in_lists, Layout.FIXED, spec.dtype, tuple(spec.shape), required, spec.default_value)
    elif isinstance(spec, RawFeature):
        yield Column(name, in_lists, Layout.RAW, spec.dtype, tuple(spec.shape), required=True)
    elif isinstance(spec, FixedLenSequenceFeature):
        required = not spec.allow_missing
        yield Column(name, in_lists, Layout.PADDED, spec.dtype, tuple(spec.shape), required, spec.default_value)
    elif isinstance(spec, VarLenFeature):
        yield Column(name, in_lists, Layout.SPARSE, spec.dtype)
    elif isinstance(spec, SparseFeature):
        yield Column(spec.value_key, in_lists, Layout.RAGGED64, spec.dtype)
        yield from (Column(key, in_lists, Layout.RAGGED64, "int64") for key in spec.index_key)
    else:
        layout = Layout.RAGGED32 if spec.row_splits_dtype == "int32" else Layout.RAGGED64
        yield Column(spec.value_key or name, in_lists, layout, spec.dtype)
        yield from (Column(key, in_lists, Layout.RAGGED64, "int64") for key in _partition_keys(spec))


def _partition_keys(spec: RaggedFeature) -> list[str]:
    return [partition.key for partition in spec.partitions if isinstance(partition, KeyedPartition)]


def _partition(spec: RaggedFeature, cells: Ragged, stored: tuple[Any, ...]) -> Ragged:
    waiting = list(stored)
    for partition in reversed(spec.partitions):
        if isinstance(partition, KeyedPartition):
            cells = partitions.split_by(cells, partition, waiting.pop())
        else:
            cells = partitions.split_evenly(cells, partition.length)
    return cells


def _partition_steps(spec: RaggedFeature, rows: Ragged, stored: tuple[Ragged, ...]) -> Ragged:
    """As `_partition`, where the cells are the steps of feature lists. A `CellError` is about a whole record."""
    for key, other in zip(_partition_keys(spec), stored, strict=True):
        if not np.array_equal(rows.row_splits, other.row_splits):
            wanted, found = np.diff(rows.row_splits), np.diff(other.row_splits)
            row = int((wanted != found).argmax())
            raise CellError(row, f"expected {wanted[row]} steps in {key!r}, but found {found[row]}")
    assert isinstance(rows.values, Ragged)
    try:
        return Ragged(_partition(spec, rows.values, tuple(other.values for other in stored)), rows.row_splits)
    except CellError as error:
        row = int(np.searchsorted(rows.row_splits, error.cell, "right")) - 1
        raise CellError(row, f"in step {error.cell - rows.row_splits[row]}, {error.problem}") from None
