"""CSV files. Column positions are found in each file's first lines; names and types come from the first file."""

import contextlib
import copy
import logging
from dataclasses import dataclass, replace

from aiorecords._native import core
from aiorecords.calls import Call
from aiorecords.errors import ArgumentError, CorruptRecordError, DataError, ParseError
from aiorecords.formats.compression.streams import HEAD_BYTES
from aiorecords.formats.csv import sniffing
from aiorecords.formats.csv.columns import CsvColumn, CsvSchema
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.inference import check_text, inferred
from aiorecords.formats.csv.layout import sniff_layout
from aiorecords.formats.csv.parser import CLASSIFY, MALFORMED, CsvLayout, CsvParser, RowFailure, Status, ValueClass
from aiorecords.formats.csv.section import CsvSectionReader, RowsStart
from aiorecords.formats.protocols import (
    DenseParser,
    Format,
    OnSkip,
    SectionReader,
    Splitter,
    SplitterState,
    unless_skipped,
)
from aiorecords.formats.section_file import SectionFile, read_at
from aiorecords.formats.text.buffer import BufferedSplitter
from aiorecords.formats.text.encodings import UTF8, Utf8Stream, is_text
from aiorecords.values.composite import Array
from aiorecords.values.items import Columns, Objects, Outcome

SAMPLE_BYTES = 1 << 20
HEAD_STEP_BYTES = 64 << 10

_log = logging.getLogger("aiorecords.csv")


@dataclass(frozen=True)
class CsvFormat(Format):
    name = "read_csv"
    schema: CsvSchema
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

    def splitter(self, name: str, state: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return _RowSplitter(self, name, state, on_skip)

    def section_reader(
        self, name: str, size: int, state: SplitterState, parser: DenseParser | None
    ) -> SectionReader | None:
        offset, line, lines_to_drop = state.extra or (0, 0, 0)
        if self.schema.needs_inference or offset != state.offset or line is None or lines_to_drop:
            return None
        return CsvSectionReader(self.schema, size, lambda file: _HeadReader(self, name).read(file))

    def inferred(self, name: str, sample: bytes, is_whole: bool) -> Format:
        columns = _TypeInferrer(self, name).infer_columns(sample, is_whole) if self.schema.needs_inference else None
        if columns is None:
            return self
        return replace(
            self, schema=self.schema._replace(columns=columns, takes_rest=False, has_all=self.schema.takes_rest)
        )


class _RowSplitter(BufferedSplitter):
    def __init__(self, format: CsvFormat, name: str, state: SplitterState, on_skip: OnSkip | None) -> None:
        super().__init__(name, Utf8Stream(format.options.encoding), state, on_skip)
        self._format = format
        self._layout: CsvLayout | None = None
        self._buffer.lines_to_drop = format.options.skip_lines or 0

    def _begin(self) -> bool:
        if not self._read_head():
            return False
        if self._initial_state.extra is not None:
            self._buffer.restore(self._initial_state)
        return True

    def _read_head(self) -> bool:
        """Infer the layout and move to the first row. The lines used never depend on how much has arrived."""
        buffer, format = self._buffer, self._format
        limit = 2 * format.options.max_row_bytes + (1 << 16)
        while buffer.drop_lines() and buffer.text:
            size, lines_left = core.skip_lines(buffer.text[: limit + 2], buffer.is_final, sniffing.HEAD_LINES)
            if lines_left and len(buffer.text) < limit + 2 and not (buffer.is_final or buffer.is_truncated):
                return False
            text = bytes(buffer.text[: min(size, limit)])
            is_whole = buffer.is_final and size <= limit if lines_left else size <= limit
            try:
                sniffed = sniff_layout(text, is_whole, format.schema, format.options, buffer.stream.codec)
            except sniffing.SniffError as error:
                buffer.advance(error.start)
                raise self._error(ParseError, str(error)) from None
            if sniffed is None:
                buffer.lines_to_drop = sniffing.HEAD_LINES - lines_left or 1
                continue
            buffer.advance(sniffed.start)
            self._layout = sniffed.layout._replace(is_transcoded=buffer.stream.codec != UTF8)
            if sniffed.skipped_row_count > 1:
                advice = "Pass skip_lines to say where the header is."
                _log.warning("%s: skipped %d rows above the header. %s", self._name, sniffed.skipped_row_count, advice)
            if sniffed.other_names and format.schema.has_all:
                _log.warning("%s: left out %r, which the first file lacks.", self._name, sniffed.other_names)
            return True
        return False

    def _split(self) -> Outcome:
        layout = self._layout
        assert layout is not None
        if self._format.schema.needs_inference:
            return Outcome(Objects([]), self._error_unless_empty(layout))
        parser, error = self._parse(layout)
        schema = self._format.schema
        return Outcome(Columns(schema.element(parser.arrays()), parser.count, plain=schema.has_python_types), error)

    def _parse(self, layout: CsvLayout) -> tuple[CsvParser, BaseException | None]:
        buffer = self._buffer
        # One more than can be complete, for the core to find out what is wrong with the last.
        capacity = min(buffer.break_count, len(buffer.text) // layout.width) + 2
        parser, text_offset = CsvParser(layout, buffer.text, capacity), buffer.offset
        while buffer.drop_lines():
            start, count = buffer.offset - text_offset, parser.count
            stop, failure = parser.parse(start, buffer.is_final)
            buffer.advance(stop - start)
            self._number += parser.count - count
            if failure is None:
                break
            if (error := unless_skipped(self._row_error(layout, failure), self._on_skip)) is not None:
                return parser, error
            self._number += 1
            if failure.status in MALFORMED:
                buffer.lines_to_drop = 1
            else:
                buffer.advance(layout.dialect.first_row(buffer.text, buffer.is_final)[2])
        return parser, None

    def _row_error(self, layout: CsvLayout, failure: RowFailure) -> DataError:
        column, problem = failure.describe(layout, self._buffer.text, self._buffer.stream.codec)
        is_by_position = not self._format.schema.is_named or self._format.schema.positions is not None
        if self._number == 0 and is_by_position and self._format.options.header is None:
            problem += " If this line is a header, pass header=True."
        is_corrupt = failure.status in (Status.TOO_LONG, Status.UNCLOSED_QUOTE)
        return self._error(CorruptRecordError if is_corrupt else ParseError, problem, column)

    def _error_unless_empty(self, layout: CsvLayout) -> BaseException | None:
        parser, error = self._parse(_with_type(layout, "bytes", b""))
        if error is not None or not parser.count:
            return error
        return ParseError(
            f"{self._name}: its types cannot be inferred, as the first file starts with no whole row. "
            "Give them in columns, or list a file with rows first.",
            url=self._name,
        )


class _HeadReader(_RowSplitter):
    def __init__(self, format: CsvFormat, name: str) -> None:
        super().__init__(format, name, SplitterState(), None)

    def read(self, file: SectionFile) -> RowsStart | None:
        """None for a file that may be compressed, is not UTF-8, or has no rows or a bad header."""
        buffer = self._buffer
        with contextlib.suppress(DataError):
            while not buffer.is_final:
                data = read_at(file, HEAD_STEP_BYTES, offset := buffer.stream.wanted_offset)
                if not offset and not is_text(data[:HEAD_BYTES]):
                    break
                if buffer.extend(data, not data) and buffer.stream.codec != UTF8:
                    break
                if buffer.stream.is_codec_known and self._read_head() and self._layout:
                    return RowsStart(self._layout, buffer.offset, buffer.line or 0)
        return None


class _TypeInferrer(_RowSplitter):
    """Infers the column types from a sample. Bad rows are skipped here, and fail when the file is read."""

    def __init__(self, format: CsvFormat, name: str) -> None:
        super().__init__(format, name, SplitterState(), lambda error: None)

    def infer_columns(self, sample: bytes, is_whole: bool) -> tuple[CsvColumn, ...] | None:
        self._buffer.extend(sample, is_whole, is_truncated=not is_whole)
        if not self._read_head() or self._layout is None:
            return None
        layout = self._layout
        classes = self._sampled(_with_type(layout, CLASSIFY, ValueClass.MISSING))
        values = self._sampled(_with_type(layout, "bytes", b""))
        if not len(classes[0]):
            return None
        columns = list(layout.columns)
        for index, column in enumerate(columns):
            if column.type is None:
                label = str(layout.positions[index] + 1) if column.name is None else repr(column.name)
                check_text(self._name, label, classes[index], values[index])
                columns[index] = inferred(column, classes[index])
        return tuple(columns)

    def _sampled(self, layout: CsvLayout) -> list[Array]:
        buffer = self._buffer
        self._buffer = copy.copy(buffer)
        parser, _ = self._parse(layout._replace(unused=(), is_transcoded=False))
        self._buffer = buffer
        return parser.arrays()


def _with_type(layout: CsvLayout, type: str, default: object) -> CsvLayout:
    return layout._replace(columns=tuple(CsvColumn(column.name, type, default) for column in layout.columns))
