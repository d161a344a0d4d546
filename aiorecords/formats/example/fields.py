"""Maps each feature spec to the columns that it needs from the parser, and builds its value from them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from aiorecords.formats.example import features, partitions
from aiorecords.formats.example.columns import ColumnLayout, ColumnRequest, ParsedColumns, RecordFailure, feature_title
from aiorecords.formats.example.features import MAX_VALUES, FeatureSpec, KeyedPartition, RaggedFeature
from aiorecords.formats.example.partitions import CellError
from aiorecords.values.composite import Ragged


class FeatureField:
    """One entry of a user's dict of specs. Creating it appends the columns that it needs to `columns`."""

    def __init__(self, name: str, spec: FeatureSpec, in_lists: bool, columns: list[ColumnRequest]) -> None:
        self.name = name
        self.spec = spec
        self.in_lists = in_lists
        self.first_column = len(columns)
        columns += _columns_for(name, spec, in_lists)
        self._numbers = range(self.first_column, len(columns))

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.spec, features.FixedLenFeature | features.RawFeature)

    def values(self, parsed: ParsedColumns) -> tuple[list[Any], RecordFailure | None]:
        """The value for each batch, or each single record, up to the first whose stored features are inconsistent."""
        if self.is_fixed:
            return parsed.fixed(self.first_column), None
        if isinstance(self.spec, features.FixedLenSequenceFeature):
            return parsed.padded(self.first_column, self.spec.shape), None
        if isinstance(self.spec, features.VarLenFeature):
            return parsed.sparse(self.first_column, self.in_lists), None
        values: list[Any] = []
        for stored in zip(*(parsed.ragged(number, self.in_lists) for number in self._numbers), strict=True):
            try:
                values.append(self._combine(*stored, is_batch=parsed.splits is not None))
            except CellError as error:
                start = len(values) if parsed.splits is None else parsed.splits[len(values)]
                name = feature_title(self.name, self.in_lists)
                return values, RecordFailure(start + error.cell, f"{name} does not fit together: {error.problem}.")
        return values, None

    def _combine(self, rows: Ragged, *others: Ragged, is_batch: bool) -> Any:
        if isinstance(self.spec, features.SparseFeature):
            return partitions.merge_sparse(self.spec, rows, others, is_batch)
        assert isinstance(self.spec, RaggedFeature)
        flat = rows.values.values if isinstance(rows.values, Ragged) else rows.values
        if len(flat) > MAX_VALUES and self.spec.row_splits_dtype == "int32":
            raise CellError(0, f"its batch has {len(flat)} values, which needs row_splits_dtype='int64'")
        if self.spec.partitions:
            rows = _partition_steps(self.spec, rows, others) if self.in_lists else _partition(self.spec, rows, others)
        return rows if is_batch else rows.values


def _columns_for(name: str, spec: FeatureSpec, in_lists: bool) -> Iterator[ColumnRequest]:
    request = partial(ColumnRequest, name, in_lists)
    if isinstance(spec, features.FixedLenFeature):
        yield request(ColumnLayout.FIXED, spec.dtype, tuple(spec.shape), spec.default_value is None, spec.default_value)
    elif isinstance(spec, features.RawFeature):
        yield request(ColumnLayout.RAW, spec.dtype, tuple(spec.shape), required=True)
    elif isinstance(spec, features.FixedLenSequenceFeature):
        yield request(ColumnLayout.PADDED, spec.dtype, tuple(spec.shape), not spec.allow_missing, spec.default_value)
    elif isinstance(spec, features.VarLenFeature):
        yield request(ColumnLayout.SPARSE, spec.dtype)
    elif isinstance(spec, features.SparseFeature):
        yield ColumnRequest(spec.value_key, in_lists, ColumnLayout.RAGGED64, spec.dtype)
        yield from (ColumnRequest(key, in_lists, ColumnLayout.RAGGED64, "int64") for key in spec.index_key)
    else:
        layout = ColumnLayout.RAGGED32 if spec.row_splits_dtype == "int32" else ColumnLayout.RAGGED64
        yield ColumnRequest(spec.value_key or name, in_lists, layout, spec.dtype)
        yield from (ColumnRequest(key, in_lists, ColumnLayout.RAGGED64, "int64") for key in _partition_keys(spec))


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
