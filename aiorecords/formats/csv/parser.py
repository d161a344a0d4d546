"""The wrapper of the native CSV parser, which fills one array for each column, and its error messages."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from aiorecords._native import core
from aiorecords.formats.csv.columns import NUMERIC_TYPES, TEXT_TYPES, CsvColumn
from aiorecords.formats.csv.dialect import Dialect
from aiorecords.formats.text.encodings import encoding_problem
from aiorecords.values.composite import Array, Indices

# These follow kernels/csv.h.
Status = IntEnum(
    "Status",
    "OK INCOMPLETE TOO_LONG UNCLOSED_QUOTE STRAY_QUOTE SEVERAL_ROWS FIELD_COUNT "
    "MISSING BAD_VALUE OUT_OF_RANGE IDENTIFIER NOT_UTF8",
    start=0,
)
ValueClass = IntEnum("ValueClass", "MISSING INTEGER LONG_INTEGER FLOAT BOOL IDENTIFIER TEXT", start=0)
_IGNORED, _UNUSED, _SIGNED, _UNSIGNED, _FLOAT, _BOOL, _STR, _BYTES, _CLASSIFY = range(9)

CLASSIFY = "classify"
"""The type of a column that gives the `ValueClass` of each value."""
MALFORMED = (Status.TOO_LONG, Status.UNCLOSED_QUOTE, Status.STRAY_QUOTE)
"""A row that fails in one of these ways has no known end."""

_TEXT_SPAN = np.dtype([("start", np.int64), ("size", np.int64)])
_KINDS = {"str": (_STR, _TEXT_SPAN), "bytes": (_BYTES, _TEXT_SPAN), CLASSIFY: (_CLASSIFY, np.dtype(np.uint8))}
_NUMERIC_KINDS = {"i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT, "b": _BOOL}
_KINDS |= {name: (_NUMERIC_KINDS[np.dtype(name).kind], np.dtype(name)) for name in NUMERIC_TYPES}
_CACHE_LINE_BYTES = 64
_SHOWN_CHARACTERS = 60


class CsvLayout(NamedTuple):
    """Where the wanted columns lie in one file's rows."""

    dialect: Dialect
    columns: tuple[CsvColumn, ...]
    positions: tuple[int, ...]
    width: int
    unused: tuple[int, ...] = ()
    """Fields that no name was given to. A value in one would be lost, so they must be empty."""
    is_transcoded: bool = False
    """If so, even bytes columns must be UTF-8: anything else was invalid in the file's encoding."""


class RowFailure(NamedTuple):
    """Why a row could not be parsed: a `Status`, and the index of the field."""

    status: int
    field: int

    def describe(self, layout: CsvLayout, row: bytes | memoryview, codec: str) -> tuple[str, str]:
        """Two parts of an error message: `, column N` or nothing, and the problem. `row` starts with the bad row."""
        column = dict(zip(layout.positions, layout.columns, strict=True)).get(self.field)
        where = f", column {self.field + 1}" + (f" ({column.name!r})" if column and column.name is not None else "")
        if self.status in MALFORMED:
            return where, malformed_problem(layout.dialect, self.status)
        if self.status == Status.SEVERAL_ROWS:
            return "", "it has a line break outside quotes. Pass one row at a time, or a list of rows."
        if self.status == Status.NOT_UTF8:
            return where, encoding_problem(codec)
        fields = layout.dialect.first_row(row, True)[1]
        if self.status == Status.FIELD_COUNT:
            delimiter = chr(layout.dialect.delimiter)
            return "", (
                f"expected {layout.width} fields between {delimiter!r} but found {len(fields)}, in "
                f"{preview(delimiter.encode().join(fields))}. Check delimiter and columns, and that values which hold "
                "the delimiter are quoted."
            )
        value = fields[self.field]
        if column is None:
            return where, f"{preview(value)} lies in a column that has no name. Name it in the header, or pass columns."
        return where, _value_problem(self.status, column, value)


class CsvParser:
    """Parses up to `capacity` rows of one text into columns."""

    def __init__(self, layout: CsvLayout, text: bytes | memoryview, capacity: int) -> None:
        self.count = 0
        self._layout = layout
        self._text = text
        self._capacity = capacity
        self.fields: list[tuple[int, int, bool, bytes | None, int]] = [(_IGNORED, 0, False, None, 0)] * layout.width
        self.outputs: list[tuple[np.dtype[np.generic], int]] = []
        for position in layout.unused:
            self.fields[position] = (_UNUSED, 0, False, None, 0)
        size = 0
        for position, column in zip(layout.positions, layout.columns, strict=True):
            kind, dtype = _KINDS[str(column.type)]
            if kind == _BYTES and layout.is_transcoded:
                kind = _STR
            default = None
            if column.default is not None:
                default = bytes(dtype.itemsize) if column.type in TEXT_TYPES else dtype.type(column.default).tobytes()
            self.fields[position] = (kind, dtype.itemsize, column.is_inferred, default, size)
            self.outputs.append((dtype, size))
            # An odd number of cache lines, or all the columns might compete for one set of the cache.
            size += (-(-capacity * dtype.itemsize // _CACHE_LINE_BYTES) | 1) * _CACHE_LINE_BYTES
        self.output_bytes = size
        self._output = memoryview(core.Block(size))

    def parse(self, start: int, is_final: bool, bounds: Indices | None = None) -> tuple[int, RowFailure | None]:
        """Add the rows from `start` on. Returns where the next one starts, and what is wrong with it."""
        status, self.count, stop, field = core.csv_parse(
            self._layout.dialect,
            self.fields,
            self._text,
            start,
            is_final,
            bounds,
            self._output,
            self.count,
            self._capacity,
        )
        return stop, None if status in (Status.OK, Status.INCOMPLETE) else RowFailure(status, field)

    def arrays(self) -> list[Array]:
        """An array for each column, with the rows parsed so far."""
        arrays: list[Array] = []
        for column, (dtype, offset) in zip(self._layout.columns, self.outputs, strict=True):
            array = np.ndarray(self.count, dtype, self._output, offset)
            if column.type in TEXT_TYPES:
                spans, array = array, np.empty(self.count, object)
                core.csv_texts(self._text, spans, column.default or ("" if column.type == "str" else b""), array)
            arrays.append(array)
        return arrays


def malformed_problem(dialect: Dialect, status: int) -> str:
    advice = "Double each quote inside a quoted value, or pass quoting=False if quotes are plain text."
    if status == Status.TOO_LONG:
        return (
            f"the row is longer than max_row_bytes={dialect.max_row_bytes}. Look for an unclosed quote, or raise that."
        )
    if status == Status.UNCLOSED_QUOTE:
        return f"a quote is never closed. The file may be truncated. {advice}"
    return f"text follows a closing quote. {advice}"


def preview(value: bytes | str | Sequence[str]) -> str:
    text = repr(value.decode(errors="replace") if isinstance(value, bytes) else value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _value_problem(status: int, column: CsvColumn, value: bytes) -> str:
    if status == Status.MISSING:
        found = f" ({preview(value)})" if value.strip() else ""
        problem, advice = f"the value is missing{found}.", "Give the column a default value in columns."
    elif status == Status.OUT_OF_RANGE:
        problem, advice = f"{preview(value)} is out of range for {column.type}.", "Give the column another type."
    elif status == Status.IDENTIFIER:
        problem, advice = f"{preview(value)} would lose digits as {column.type}.", ""
    else:
        problem = f"{preview(value)} is not a valid {column.type}."
        advice = "Give the column another type, or list the value in na_values."
        digits = value.translate(None, b" +-.,'\xc2\xa0\xe2\x80\xaf")
        if digits.isdigit() and digits != value.strip(b" +-") and ("float" in str(column.type) or b"," in value):
            return f"{problem} Say how numbers are written, as in decimal=',' and thousands='.', or decimal='.'."
    if column.is_inferred:
        wanted = {Status.MISSING: "float('nan')", Status.BAD_VALUE: "float or str"}.get(Status(status), "str")
        example = "a list" if column.name is None else f"{{{column.name!r}: {wanted.split()[0]}, ...: None}}"
        advice = f"The type was inferred from the first rows. Give it as {wanted} in columns, as in {example}."
    return f"{problem} {advice}"
