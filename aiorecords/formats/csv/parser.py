"""Having the core fill one array for each column, and putting its refusals into words."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from aiorecords._native import core
from aiorecords.formats.csv.columns import TEXT_TYPES, Column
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
Look = IntEnum("Look", "MISSING INTEGER LONG_INTEGER FLOAT BOOL IDENTIFIER TEXT", start=0)
_IGNORED, _UNUSED, _SIGNED, _UNSIGNED, _FLOAT, _BOOL, _STR, _BYTES, _SURVEY = range(9)

SURVEY = "survey"
"""The type of a column that gives the `Look` of each value."""
MALFORMED = (Status.TOO_LONG, Status.UNCLOSED_QUOTE, Status.STRAY_QUOTE)
"""A row that fails in one of these ways has no known end."""

_TEXT_PLACE = np.dtype([("start", np.int64), ("size", np.int64)])
_KINDS = {"str": (_STR, _TEXT_PLACE), "bytes": (_BYTES, _TEXT_PLACE), SURVEY: (_SURVEY, np.dtype(np.uint8))}
_NUMERIC_KINDS = {"i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT, "b": _BOOL}
_CACHE_LINE_BYTES = 64
_SHOWN_CHARACTERS = 60


class Layout(NamedTuple):
    """Where the wanted columns lie in one file's rows."""

    dialect: Dialect
    columns: tuple[Column, ...]
    positions: tuple[int, ...]
    width: int
    unused: tuple[int, ...] = ()
    """Fields that no name was given to. A value in one would be lost, so they must be empty."""
    is_transcoded: bool = False
    """Then even bytes must be UTF-8: any other stand for damage that the decoder met."""


class Fault(NamedTuple):
    status: int
    field: int


class ColumnParser:
    """Gathers up to `capacity` rows out of one text."""

    def __init__(self, layout: Layout, text: bytes | memoryview, capacity: int) -> None:
        self.count = 0
        self._layout = layout
        self._text = text
        self._capacity = capacity
        self._fields: list[tuple[int, int, bool, bytes | None, int]] = [(_IGNORED, 0, False, None, 0)] * layout.width
        self._places: list[tuple[np.dtype[np.generic], int]] = []
        for position in layout.unused:
            self._fields[position] = (_UNUSED, 0, False, None, 0)
        size = 0
        for position, column in zip(layout.positions, layout.columns, strict=True):
            kind, dtype = _KINDS.get(column.type or "") or _numeric_kind(column)
            if kind == _BYTES and layout.is_transcoded:
                kind = _STR
            default = None
            if column.default is not None:
                default = bytes(dtype.itemsize) if column.type in TEXT_TYPES else dtype.type(column.default).tobytes()
            self._fields[position] = (kind, dtype.itemsize, column.is_inferred, default, size)
            self._places.append((dtype, size))
            # An odd number of cache lines, or all the columns might compete for one set of the cache.
            size += (-(-capacity * dtype.itemsize // _CACHE_LINE_BYTES) | 1) * _CACHE_LINE_BYTES
        self._output = memoryview(core.Block(size))

    def parse(self, start: int, is_final: bool, bounds: Indices | None = None) -> tuple[int, Fault | None]:
        """Add the rows from `start` on. Returns where the next one starts, and what is wrong with it."""
        status, self.count, stop, field = core.csv_parse(
            self._layout.dialect,
            self._fields,
            self._text,
            start,
            is_final,
            bounds,
            self._output,
            self.count,
            self._capacity,
        )
        return stop, None if status in (Status.OK, Status.INCOMPLETE) else Fault(status, field)

    def arrays(self) -> list[Array]:
        """The rows so far."""
        arrays: list[Array] = []
        for column, (dtype, offset) in zip(self._layout.columns, self._places, strict=True):
            array = np.ndarray(self.count, dtype, self._output, offset)
            if column.type in TEXT_TYPES:
                places, array = array, np.empty(self.count, object)
                core.csv_texts(self._text, places, column.default or ("" if column.type == "str" else b""), array)
            arrays.append(array)
        return arrays


def explain(layout: Layout, fault: Fault, row: bytes | memoryview, codec: str) -> tuple[str, str]:
    """The column at fault, ready to follow a line number, and the problem. `row` starts with the row that failed."""
    column = dict(zip(layout.positions, layout.columns, strict=True)).get(fault.field)
    where = f", column {fault.field + 1}" + (f" ({column.name!r})" if column and column.name is not None else "")
    if fault.status in MALFORMED:
        return where, malformed_problem(layout.dialect, fault.status)
    if fault.status == Status.SEVERAL_ROWS:
        return "", "it has a line break outside quotes. Pass one row at a time, or a list of rows."
    if fault.status == Status.NOT_UTF8:
        return where, encoding_problem(codec)
    fields = layout.dialect.first_row(row, True)[1]
    if fault.status == Status.FIELD_COUNT:
        delimiter = chr(layout.dialect.delimiter)
        return "", (
            f"expected {layout.width} fields between {delimiter!r} but found {len(fields)}, in "
            f"{shown(delimiter.encode().join(fields))}. Check delimiter and columns, and that values which hold the "
            "delimiter are quoted."
        )
    value = fields[fault.field]
    if column is None:
        return where, f"{shown(value)} lies in a column that has no name. Name it in the header, or pass columns."
    return where, _value_problem(fault.status, column, value)


def malformed_problem(dialect: Dialect, status: int) -> str:
    advice = "Double each quote inside a quoted value, or pass quoting=False if quotes are plain text."
    if status == Status.TOO_LONG:
        return (
            f"the row is longer than max_row_bytes={dialect.max_row_bytes}. Look for an unclosed quote, or raise that."
        )
    if status == Status.UNCLOSED_QUOTE:
        return f"a quote is never closed. The file may be cut short. {advice}"
    return f"text follows a closing quote. {advice}"


def shown(value: bytes | str | Sequence[str]) -> str:
    text = repr(value.decode(errors="replace") if isinstance(value, bytes) else value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _numeric_kind(column: Column) -> tuple[int, np.dtype[np.generic]]:
    dtype = np.dtype(column.type)
    return _NUMERIC_KINDS[dtype.kind], dtype


def _value_problem(status: int, column: Column, value: bytes) -> str:
    if status == Status.MISSING:
        found = f" ({shown(value)})" if value.strip() else ""
        problem, advice = f"the value is missing{found}.", "Give the column a default value in columns."
    elif status == Status.OUT_OF_RANGE:
        problem, advice = f"{shown(value)} is out of range for {column.type}.", "Give the column another type."
    elif status == Status.IDENTIFIER:
        problem, advice = f"{shown(value)} would lose digits as {column.type}.", ""
    else:
        problem = f"{shown(value)} is not a valid {column.type}."
        advice = "Give the column another type, or list the value in na_values."
        digits = value.translate(None, b" +-.,'\xc2\xa0\xe2\x80\xaf")
        if digits.isdigit() and digits != value.strip(b" +-") and ("float" in str(column.type) or b"," in value):
            return f"{problem} Say how numbers are written, as in decimal=',' and thousands='.', or decimal='.'."
    if column.is_inferred:
        wanted = {Status.MISSING: "float('nan')", Status.BAD_VALUE: "float or str"}.get(Status(status), "str")
        example = "a list" if column.name is None else f"{{{column.name!r}: {wanted.split()[0]}, ...: None}}"
        advice = f"The type was inferred from the first rows. Give it as {wanted} in columns, as in {example}."
    return f"{problem} {advice}"
