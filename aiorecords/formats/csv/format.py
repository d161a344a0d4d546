"""CSV files. Each file's own head says where its columns lie; the first file also settles their names and types."""

import copy
import logging
from dataclasses import dataclass, replace

from aiorecords._native import core
from aiorecords.calls import Call
from aiorecords.errors import ArgumentError, CorruptRecordError, DataError, ParseError
from aiorecords.formats.csv import head as heads
from aiorecords.formats.csv.columns import Column, Schema
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.inference import check_text, inferred
from aiorecords.formats.csv.parser import MALFORMED, SURVEY, ColumnParser, Fault, Layout, Look, Status, explain
from aiorecords.formats.csv.table import find_table
from aiorecords.formats.protocols import Format, OnSkip, Splitter, SplitterState, unless_skipped
from aiorecords.formats.text.encodings import UTF8, Utf8Stream, is_text
from aiorecords.formats.text.window import WindowSplitter
from aiorecords.values.composite import Array
from aiorecords.values.items import Columns, Objects, Outcome

SAMPLE_BYTES = 1 << 20

_log = logging.getLogger("aiorecords.csv")


@dataclass(frozen=True)
class CsvFormat(Format):
    name = "read_csv"
    schema: Schema
    options: CsvOptions

    def __post_init__(self) -> None:
        if self.schema.takes_rest and self.schema.columns and self.options.header is False:
            raise ArgumentError("With header=False, columns must name every field in order, without `...`.")

    @property
    def sample_bytes(self) -> int:  # type: ignore[override]
        return SAMPLE_BYTES if self.schema.needs_inference else 0

    def identity(self) -> Call:
        return Call(self.name, (self.schema.describe(), self.options.describe()))

    def is_uncompressed(self, head: bytes) -> bool:
        return is_text(head)

    def splitter(self, name: str, place: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return _RowSplitter(self, name, place, on_skip)

    def inferred(self, name: str, sample: bytes, is_whole: bool) -> Format:
        surveyed = _Surveyor(self, name).survey(sample, is_whole) if self.schema.needs_inference else None
        if surveyed is None:
            return self
        return replace(
            self, schema=self.schema._replace(columns=surveyed, takes_rest=False, has_all=self.schema.takes_rest)
        )


class _RowSplitter(WindowSplitter):
    def __init__(self, format: CsvFormat, name: str, place: SplitterState, on_skip: OnSkip | None) -> None:
        super().__init__(name, Utf8Stream(format.options.encoding), place, on_skip)
        self._format = format
        self._layout: Layout | None = None
        self._window.lines_to_drop = format.options.skip_lines or 0

    def _begin(self) -> bool:
        if not self._read_head():
            return False
        if self._first_place.extra is not None:
            self._window.restore(self._first_place)
        return True

    def _read_head(self) -> bool:
        """Settle the layout and move to the first row. What is looked at never depends on how much has arrived."""
        window, format = self._window, self._format
        limit = 2 * format.options.max_row_bytes + (1 << 16)
        while window.drop_lines() and window.text:
            size, lines_left = core.pass_lines(window.text[: limit + 2], window.is_final, heads.HEAD_LINES)
            if lines_left and len(window.text) < limit + 2 and not (window.is_final or window.is_cut):
                return False
            text = bytes(window.text[: min(size, limit)])
            is_whole = window.is_final and size <= limit if lines_left else size <= limit
            try:
                table = find_table(text, is_whole, format.schema, format.options, window.stream.codec)
            except heads.HeadError as error:
                window.advance(error.start)
                raise self._error(ParseError, str(error)) from None
            if table is None:
                window.lines_to_drop = heads.HEAD_LINES - lines_left or 1
                continue
            window.advance(table.start)
            self._layout = table.layout._replace(is_transcoded=window.stream.codec != UTF8)
            if table.lost_row_count > 1:
                advice = "Pass skip_lines to say where the header is."
                _log.warning("%s: passed over %d rows above the header. %s", self._name, table.lost_row_count, advice)
            if table.other_names and format.schema.has_all:
                _log.warning("%s: left out %r, which the first file lacks.", self._name, table.other_names)
            return True
        return False

    def _split(self) -> Outcome:
        layout = self._layout
        assert layout is not None
        if self._format.schema.needs_inference:
            return Outcome(Objects([]), self._unless_empty(layout))
        parser, error = self._parse(layout)
        schema = self._format.schema
        return Outcome(Columns(schema.element(parser.arrays()), parser.count, plain=schema.has_python_types), error)

    def _parse(self, layout: Layout) -> tuple[ColumnParser, BaseException | None]:
        window = self._window
        # One more than can be whole, for the core to find out what is wrong with the last.
        capacity = min(window.break_count, len(window.text) // layout.width) + 2
        parser, text_offset = ColumnParser(layout, window.text, capacity), window.offset
        while window.drop_lines():
            start, count = window.offset - text_offset, parser.count
            stop, fault = parser.parse(start, window.is_final)
            window.advance(stop - start)
            self._number += parser.count - count
            if fault is None:
                break
            if (error := unless_skipped(self._row_error(layout, fault), self._on_skip)) is not None:
                return parser, error
            self._number += 1
            if fault.status in MALFORMED:
                window.lines_to_drop = 1
            else:
                window.advance(layout.dialect.first_row(window.text, window.is_final)[2])
        return parser, None

    def _row_error(self, layout: Layout, fault: Fault) -> DataError:
        column, problem = explain(layout, fault, self._window.text, self._window.stream.codec)
        is_by_position = not self._format.schema.is_named or self._format.schema.positions is not None
        if self._number == 0 and is_by_position and self._format.options.header is None:
            problem += " If this line is a header, pass header=True."
        is_damage = fault.status in (Status.TOO_LONG, Status.UNCLOSED_QUOTE)
        return self._error(CorruptRecordError if is_damage else ParseError, problem, column)

    def _unless_empty(self, layout: Layout) -> BaseException | None:
        parser, error = self._parse(_typed(layout, "bytes", b""))
        if error is not None or not parser.count:
            return error
        return ParseError(
            f"{self._name}: its types cannot be inferred, as the first file starts with no whole row. "
            "Give them in columns, or list a file with rows first.",
            url=self._name,
        )


class _Surveyor(_RowSplitter):
    """Reads a sample for the sake of its types. Bad rows are passed over: they fail later, in their turn."""

    def __init__(self, format: CsvFormat, name: str) -> None:
        super().__init__(format, name, SplitterState(), lambda error: None)

    def survey(self, sample: bytes, is_whole: bool) -> tuple[Column, ...] | None:
        self._window.extend(sample, is_whole, is_cut=not is_whole)
        if not self._read_head() or self._layout is None:
            return None
        layout = self._layout
        looks, values = self._sampled(_typed(layout, SURVEY, Look.MISSING)), self._sampled(_typed(layout, "bytes", b""))
        if not len(looks[0]):
            return None
        columns = list(layout.columns)
        for index, column in enumerate(columns):
            if column.type is None:
                label = str(layout.positions[index] + 1) if column.name is None else repr(column.name)
                check_text(self._name, label, looks[index], values[index])
                columns[index] = inferred(column, looks[index])
        return tuple(columns)

    def _sampled(self, layout: Layout) -> list[Array]:
        window = self._window
        self._window = copy.copy(window)
        parser, _ = self._parse(layout._replace(unused=(), is_transcoded=False))
        self._window = window
        return parser.arrays()


def _typed(layout: Layout, type: str, default: object) -> Layout:
    return layout._replace(columns=tuple(Column(column.name, type, default) for column in layout.columns))
