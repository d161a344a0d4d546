"""The wrapper of the native Example parser: requesting columns, and slicing them into batches.

The parser lays out every batch as the user will get it, one after another, so all that is left to do here is slicing.
Most other numpy calls would release the GIL, and taking it back from a busy thread costs milliseconds.
"""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.formats.example.features import NUMPY_TYPES
from aiorecords.formats.example.row import ExampleRowParser
from aiorecords.formats.protocols import DenseParser
from aiorecords.formats.records import Records
from aiorecords.values.composite import Array, Indices, Ragged, Sparse
from aiorecords.values.items import Columns
from aiorecords.values.packed_row import ALIGNMENT

KINDS = (None, "bytes", "float32", "int64")
"""The stored types, by their numbers in kernels/parse/feature.h."""

MALFORMED = "not a valid {}. Check that the file holds records of that type."

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class ColumnLayout(IntEnum):
    """As in kernels/parse/columns.h. All but the first two come with an index, which holds for each batch:"""

    FIXED = 0
    RAW = 1
    PADDED = 2  # the steps in each row
    RAGGED32 = 3  # the row splits, and for a feature list then the step splits
    RAGGED64 = 4
    SPARSE = 5  # the indices


class _ParseProblem(IntEnum):
    MALFORMED = 1
    MISSING = 2
    WRONG_KIND = 3
    WRONG_COUNT = 4
    WRONG_SIZE = 5


class RecordFailure(NamedTuple):
    """A parse error, with the index of its record among those that were parsed together."""

    row: int
    problem: str


class ColumnRequest(NamedTuple):
    """A request for one stored feature."""

    key: str
    in_lists: bool
    layout: ColumnLayout
    dtype: str
    """The stored type, or for RAW the type inside the bytes."""
    shape: tuple[int, ...] = ()
    required: bool = False
    fill: Any = None
    """The default, or the padding."""

    @property
    def kind(self) -> str:
        return "bytes" if self.layout == ColumnLayout.RAW else self.dtype

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (np.dtype(self.dtype).itemsize if self.layout == ColumnLayout.RAW else 1)


class VariableColumn(NamedTuple):
    """A parsed column whose size depends on the data."""

    values: Array
    index_numbers: Array
    extents: list[list[int]]
    """Four lists with an entry for each batch: where its values and its index end, and its longest row and step."""

    def batches(self) -> Iterator[tuple[Array, Array, int, int]]:
        """The values, the index, the longest row and the longest step of each batch."""
        values_stops, index_stops, longest_rows, longest_steps = self.extents
        values, index = (
            arrays.split(self.values, [0, *values_stops]),
            arrays.split(self.index_numbers, [0, *index_stops]),
        )
        return zip(values, index, longest_rows, longest_steps, strict=True)


class ParsedColumns(NamedTuple):
    """The batches before the first failure. Without `splits`, they are single records with no batch dimension."""

    columns: list[Any]
    """An array with a row for each record where the layout is fixed, and otherwise a `VariableColumn`."""
    splits: list[int] | None
    size: int
    failure: RecordFailure | None

    def row_counts(self) -> list[int]:
        return [1] * self.size if self.splits is None else [stop - start for start, stop in pairwise(self.splits)]

    def fixed(self, number: int) -> list[Any]:
        """Call it once for a column, since the batches take its strings."""
        array = self.columns[number]
        return arrays.rows(array) if self.splits is None else arrays.split(array, self.splits, move=True)

    def padded(self, number: int, shape: Sequence[int]) -> list[Array]:
        batches = self.columns[number].batches()
        if self.splits is None:
            return [values.reshape(longest, *shape) for values, _, longest, _ in batches]
        return [values.reshape(len(lengths), longest, *shape) for values, lengths, longest, _ in batches]

    def lengths(self, number: int) -> list[Any]:
        """The number of steps in each row of a padded column."""
        column = self.columns[number]
        return list(column.index_numbers) if self.splits is None else [batch[1] for batch in column.batches()]

    def sparse(self, number: int, in_lists: bool) -> list[Sparse]:
        first, stop = int(self.splits is None), 2 + in_lists
        return [
            Sparse(index.reshape(-1, stop - first), values, np.array((rows, row, step)[first:stop], _INT64))
            for rows, (values, index, row, step) in zip(self.row_counts(), self.columns[number].batches(), strict=True)
        ]

    def ragged(self, number: int, in_lists: bool) -> list[Ragged]:
        """A `Ragged` for each batch. A single record has a batch dimension too."""
        batches = self.columns[number].batches()
        if not in_lists:
            return [Ragged(values, index) for values, index, _, _ in batches]
        return [
            Ragged(Ragged(values, index[rows + 1 :]), index[: rows + 1])
            for rows, (values, index, _, _) in zip(self.row_counts(), batches, strict=True)
        ]


class ExampleColumnParser:
    """Parses records into the given columns. `message` is what errors call a record."""

    def __init__(self, columns: Sequence[ColumnRequest], message: str) -> None:
        self._columns = columns
        self._message = message
        self._types = [np.dtype(c.dtype) if c.layout == ColumnLayout.RAW else NUMPY_TYPES[c.dtype] for c in columns]
        self._native = core.ExampleParser(tuple(map(_request, columns)))

    def parse(self, records: Records, splits: Indices | None) -> ParsedColumns:
        outputs, size, failure = self._native.parse(records.buffers, records.table, splits)
        bounds = None if splits is None else splits[: size + 1].tolist()
        rows = size if bounds is None else bounds[-1]
        columns = [
            _fixed(column, dtype, output, rows)
            if column.layout <= ColumnLayout.RAW
            else _variable(column, dtype, *output)
            for column, dtype, output in zip(self._columns, self._types, outputs, strict=True)
        ]
        return ParsedColumns(columns, bounds, size, None if failure is None else self._failure(*failure))

    def dense(self) -> DenseParser | None:
        """For columns that are all numbers of a fixed shape. Each is named by its key."""
        fields = list(zip(self._columns, self._types, strict=True))
        if any(column.layout > ColumnLayout.RAW or dtype.hasobject for column, dtype in fields):
            return None
        row_bytes = sum(math.prod(column.shape) * dtype.itemsize for column, dtype in fields)

        def columns(outputs: list[Any], rows: int) -> Columns:
            pairs = zip(fields, outputs, strict=True)
            return Columns({column.key: _fixed(column, dtype, output, rows) for (column, dtype), output in pairs}, rows)

        return DenseParser(self._native, columns, row_bytes)

    def row_parser(self) -> ExampleRowParser | None:
        """For columns that all have a fixed shape. Each is named by its key."""
        fields = [(column.key, dtype, column.shape) for column, dtype in zip(self._columns, self._types, strict=True)]
        is_fixed = all(column.layout <= ColumnLayout.RAW for column in self._columns)
        is_plain = all(dtype.isnative and not ALIGNMENT % dtype.itemsize for dtype in self._types)
        return ExampleRowParser(self._native, fields) if is_fixed and is_plain else None

    def _failure(self, problem: int, row: int, number: int, step: int, found: int) -> RecordFailure:
        if number < 0:
            return RecordFailure(row, MALFORMED.format(self._message))
        column = self._columns[number]
        where = ("" if step < 0 else f"step {step} of ") + feature_title(column.key, column.in_lists)
        return RecordFailure(row, f"{where} {_explain(column, problem, found)}")


def feature_title(name: str, in_lists: bool) -> str:
    return f"feature list {name!r}" if in_lists else f"feature {name!r}"


def _request(column: ColumnRequest) -> tuple[Any, ...]:
    fill = column.fill
    if fill is None and column.layout == ColumnLayout.PADDED:
        fill = b"" if column.dtype == "bytes" else 0
    if fill is not None:
        array = np.array(fill, NUMPY_TYPES[column.dtype])
        fill = tuple(array.flat) if column.dtype == "bytes" else array.tobytes()
    kind = KINDS.index(column.kind)
    key = column.key.encode(errors="surrogateescape")
    return key, column.in_lists, kind, column.layout, column.width, column.required, fill


def _flat(output: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(output, np.ndarray):
        return output
    block, offset, size = output
    return np.ndarray(size // dtype.itemsize, dtype, block, offset)


def _fixed(column: ColumnRequest, dtype: np.dtype[Any], output: Any, rows: int) -> Array:
    if isinstance(output, np.ndarray):
        return output.reshape(rows, *column.shape)
    array: Array = np.ndarray((rows, *column.shape), dtype, output[0], output[1])
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _variable(column: ColumnRequest, dtype: np.dtype[Any], values: Any, index: Any, extents: Any) -> VariableColumn:
    index = _flat(index, _INT32 if column.layout == ColumnLayout.RAGGED32 else _INT64)
    return VariableColumn(_flat(values, dtype), index, _flat(extents, _INT64).reshape(-1, 4).T.tolist())


def _explain(column: ColumnRequest, problem: int, found: int) -> str:
    count = 1 if column.layout == ColumnLayout.RAW else column.width
    wanted = f"{count} {column.kind} value{'' if count == 1 else 's'}"
    if problem == _ParseProblem.MALFORMED:
        return f"is malformed: expected {column.kind} values, but found bytes that are not a valid Feature."
    if problem == _ParseProblem.WRONG_KIND:
        return f"has the wrong type: expected {column.kind}, but found {KINDS[found]}. Nothing is cast."
    if problem == _ParseProblem.WRONG_SIZE:
        return (
            f"has the wrong size: expected {column.width} bytes for a {column.dtype} array of shape {column.shape}, "
            f"but found {found}. For sizes that vary, parse it as bytes and use decode_raw."
        )
    if problem == _ParseProblem.MISSING and column.layout == ColumnLayout.PADDED:
        return f"is missing: expected {column.kind} values, but found none. Pass allow_missing=True to allow that."
    if problem == _ParseProblem.MISSING:
        advice = ", or give it a default_value" if column.layout == ColumnLayout.FIXED else ""
        return f"is missing: expected {wanted}, but found none. Check its name{advice}."
    if column.layout == ColumnLayout.RAW:
        return f"has the wrong length: expected {wanted}, but found {found}."
    multiple = "a multiple of " if column.layout == ColumnLayout.PADDED and not column.in_lists else ""
    return (
        f"has the wrong length: expected {multiple}{wanted} for the shape {column.shape}, but found {found}. "
        "Correct the shape, or use RaggedFeature if the length varies."
    )
