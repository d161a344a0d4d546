"""The native parser's columns: how one is asked for, and how its part of each batch is cut out.

The parser lays out every batch as the user will get it, one after another, so all that is left to do here is slicing.
Most other numpy calls would let go of the GIL, and taking it back from a busy thread costs milliseconds.
"""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from aiorecords._native import core
from aiorecords.formats.example.features import NUMPY_TYPES
from aiorecords.formats.records import Records
from aiorecords.values.collate import object_array
from aiorecords.values.composite import Array, Indices, Ragged, Sparse

KINDS = (None, "bytes", "float32", "int64")
"""The stored types, by their numbers in kernels/parse/feature.h."""

MALFORMED = "not a valid {}. Check that the file holds records of that type."

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class Layout(IntEnum):
    """As in kernels/parse/columns.h. All but the first two come with an index, which holds for each batch:"""

    FIXED = 0
    RAW = 1
    PADDED = 2  # the steps in each row
    RAGGED32 = 3  # the row splits, and for a feature list then the step splits
    RAGGED64 = 4
    SPARSE = 5  # the indices


class _Problem(IntEnum):
    MALFORMED = 1
    MISSING = 2
    WRONG_KIND = 3
    WRONG_COUNT = 4
    WRONG_SIZE = 5


class Fault(NamedTuple):
    """What is wrong with one of the records that were parsed together."""

    row: int
    problem: str


class Column(NamedTuple):
    """A request for one stored feature."""

    key: str
    in_lists: bool
    layout: Layout
    dtype: str
    """The stored type, or for RAW the type inside the bytes."""
    shape: tuple[int, ...] = ()
    required: bool = False
    fill: Any = None
    """The default, or the padding."""

    @property
    def kind(self) -> str:
        return "bytes" if self.layout == Layout.RAW else self.dtype

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (np.dtype(self.dtype).itemsize if self.layout == Layout.RAW else 1)


class Varying(NamedTuple):
    """A parsed column whose size depends on the data."""

    values: Array
    index_numbers: Array
    extents: list[list[int]]
    """For each batch: where its values end, where its index ends, its longest row and its longest step."""

    def pieces(self) -> Iterator[tuple[Array, Array, int, int]]:
        """The values, the index, the longest row and the longest step of each batch."""
        values, index, values_start, index_start = self.values, self.index_numbers, 0, 0
        for values_stop, index_stop, longest_row, longest_step in self.extents:
            yield values[values_start:values_stop], index[index_start:index_stop], longest_row, longest_step
            values_start, index_start = values_stop, index_stop


class Parsed(NamedTuple):
    """The batches before the first fault. Without `splits`, each record stands alone and has no batch dimension."""

    columns: list[Any]
    """An array with a row for each record where the layout is fixed, and otherwise a `Varying`."""
    splits: list[int] | None
    size: int
    fault: Fault | None

    def row_counts(self) -> list[int]:
        return [1] * self.size if self.splits is None else [stop - start for start, stop in pairwise(self.splits)]

    def fixed(self, number: int) -> list[Any]:
        array = self.columns[number]
        return list(array) if self.splits is None else [array[start:stop] for start, stop in pairwise(self.splits)]

    def padded(self, number: int, shape: Sequence[int]) -> list[Array]:
        pieces = self.columns[number].pieces()
        if self.splits is None:
            return [values.reshape(longest, *shape) for values, _, longest, _ in pieces]
        return [values.reshape(len(lengths), longest, *shape) for values, lengths, longest, _ in pieces]

    def lengths(self, number: int) -> list[Any]:
        """The steps in each row of a padded column."""
        column = self.columns[number]
        return list(column.index_numbers) if self.splits is None else [piece[1] for piece in column.pieces()]

    def sparse(self, number: int, in_lists: bool) -> list[Sparse]:
        first, stop = int(self.splits is None), 2 + in_lists
        return [
            Sparse(index.reshape(-1, stop - first), values, np.array((rows, row, step)[first:stop], _INT64))
            for rows, (values, index, row, step) in zip(self.row_counts(), self.columns[number].pieces(), strict=True)
        ]

    def ragged(self, number: int, in_lists: bool) -> list[Ragged]:
        """Always with a batch dimension, even for a record that stands alone."""
        pieces = self.columns[number].pieces()
        if not in_lists:
            return [Ragged(values, index) for values, index, _, _ in pieces]
        return [
            Ragged(Ragged(values, index[rows + 1 :]), index[: rows + 1])
            for rows, (values, index, _, _) in zip(self.row_counts(), pieces, strict=True)
        ]


class ColumnParser:
    """Parses records into the given columns. `message` is what errors call a record."""

    def __init__(self, columns: Sequence[Column], message: str) -> None:
        self._columns = columns
        self._message = message
        self._types = [np.dtype(c.dtype) if c.layout == Layout.RAW else NUMPY_TYPES[c.dtype] for c in columns]
        self._native = core.Parser(tuple(map(_request, columns)))

    def parse(self, records: Records, splits: Indices | None) -> Parsed:
        outputs, size, failure = self._native.parse(records.buffers, records.table, splits)
        bounds = None if splits is None else splits[: size + 1].tolist()
        rows = size if bounds is None else bounds[-1]
        columns = [
            _fixed(column, dtype, output, rows) if column.layout <= Layout.RAW else _varying(column, dtype, *output)
            for column, dtype, output in zip(self._columns, self._types, outputs, strict=True)
        ]
        return Parsed(columns, bounds, size, None if failure is None else self._fault(*failure))

    def _fault(self, problem: int, row: int, number: int, step: int, found: int) -> Fault:
        if number < 0:
            return Fault(row, MALFORMED.format(self._message))
        column = self._columns[number]
        where = "" if step < 0 else f"step {step} of "
        return Fault(row, f"{where}{feature_title(column.key, column.in_lists)} {_explain(column, problem, found)}")


def feature_title(name: str, in_lists: bool) -> str:
    return f"feature list {name!r}" if in_lists else f"feature {name!r}"


def _request(column: Column) -> tuple[Any, ...]:
    fill = column.fill
    if fill is None and column.layout == Layout.PADDED:
        fill = b"" if column.dtype == "bytes" else 0
    if fill is not None:
        array = np.array(fill, NUMPY_TYPES[column.dtype])
        fill = tuple(array.flat) if column.dtype == "bytes" else array.tobytes()
    kind = KINDS.index(column.kind)
    key = column.key.encode(errors="surrogateescape")
    return key, column.in_lists, kind, column.layout, column.width, column.required, fill


def _flat(output: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(output, list):
        return object_array(output)
    block, offset, size = output
    return np.ndarray(size // dtype.itemsize, dtype, block, offset)


def _fixed(column: Column, dtype: np.dtype[Any], output: Any, rows: int) -> Array:
    if isinstance(output, list):
        return object_array(output).reshape(rows, *column.shape)
    array: Array = np.ndarray((rows, *column.shape), dtype, output[0], output[1])
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _varying(column: Column, dtype: np.dtype[Any], values: Any, index: Any, extents: Any) -> Varying:
    index_type = _INT32 if column.layout == Layout.RAGGED32 else _INT64
    return Varying(_flat(values, dtype), _flat(index, index_type), _flat(extents, _INT64).reshape(-1, 4).tolist())


def _explain(column: Column, problem: int, found: int) -> str:
    count = 1 if column.layout == Layout.RAW else column.width
    wanted = f"{count} {column.kind} value{'' if count == 1 else 's'}"
    if problem == _Problem.MALFORMED:
        return f"is malformed: expected {column.kind} values, but found bytes that are not a valid Feature."
    if problem == _Problem.WRONG_KIND:
        return f"has the wrong type: expected {column.kind}, but found {KINDS[found]}. Nothing is cast."
    if problem == _Problem.WRONG_SIZE:
        return (
            f"has the wrong size: expected {column.width} bytes for a {column.dtype} array of shape {column.shape}, "
            f"but found {found}. For sizes that vary, parse it as bytes and use decode_raw."
        )
    if problem == _Problem.MISSING and column.layout == Layout.PADDED:
        return f"is missing: expected {column.kind} values, but found none. Pass allow_missing=True to allow that."
    if problem == _Problem.MISSING:
        advice = ", or give it a default_value" if column.layout == Layout.FIXED else ""
        return f"is missing: expected {wanted}, but found none. Check its name{advice}."
    if column.layout == Layout.RAW:
        return f"has the wrong length: expected {wanted}, but found {found}."
    multiple = "a multiple of " if column.layout == Layout.PADDED and not column.in_lists else ""
    return (
        f"has the wrong length: expected {multiple}{wanted} for the shape {column.shape}, but found {found}. "
        "Correct the shape, or use RaggedFeature if the length varies."
    )
