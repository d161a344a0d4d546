"""Reading the rows that start in a byte range of a local CSV file in UTF-8.

A range is taken to begin after a line feed. That guess is wrong inside a quoted value, which the caller finds out.
"""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from aiorecords._native import core
from aiorecords.formats.csv.columns import CsvSchema
from aiorecords.formats.csv.parser import CsvLayout, CsvParser
from aiorecords.formats.protocols import Section, SectionReader, SplitterState
from aiorecords.formats.section_file import SectionFile, read_at, read_into
from aiorecords.values.items import Columns, Items

PIECE_BYTES = 1 << 20
LINE_BYTES = 4096
MAX_LINE_BYTES = 1 << 20
"""A file with longer lines, or with none that end in a line feed, is left to the splitter."""


class RowsStart(NamedTuple):
    layout: CsvLayout
    offset: int
    """Of the first row."""
    lines: int


class CsvSectionReader(SectionReader):
    def __init__(self, schema: CsvSchema, size: int, read_head: Callable[[SectionFile], RowsStart | None]) -> None:
        self._schema = schema
        self._size = size
        self._read_head = read_head
        self._heads: list[RowsStart | None] = []
        self._lock = threading.Lock()

    def read(self, file: SectionFile, start: int, stop: int, is_aligned: bool) -> Section:
        with self._lock:
            self._heads = self._heads or [self._read_head(file)]
        first = start if is_aligned else self._line_end(file, start)
        if not (head := self._heads[0]) or first is None:
            return Section([], start, start, is_intact=False)
        parts: list[Items] = []
        start, lines = (first, 0) if first else (head.offset, head.lines)
        read_seconds, reach = 0.0, 0
        while start < stop:
            started = perf_counter()
            end = self._line_end(file, max(min(stop, start + PIECE_BYTES), reach))
            text = memoryview(core.Block((end or start) - start))
            if end is None or read_into(file, text, start) < len(text):
                break
            read_seconds += perf_counter() - started
            breaks = core.count_breaks(text)
            parser = CsvParser(head.layout, text, min(breaks, len(text) // head.layout.width) + 2)
            used, failure = parser.parse(0, end == self._size)
            if parser.count:
                rows = self._schema.element(parser.arrays())
                parts.append(Columns(rows, parser.count, plain=self._schema.has_python_types))
            start, lines = start + used, lines + breaks - core.count_breaks(text[used:])
            if failure or end == self._size:
                break
            reach = 0 if used else start + 2 * len(text)
        return Section(parts, first, start, start >= stop, read_seconds, lines)

    def state_after(self, state: SplitterState, section: Section) -> SplitterState:
        lines = section.lines + (state.extra[1] if state.extra else 0)
        return SplitterState(section.end, state.number + section.length, [section.end, lines, 0])

    def _line_end(self, file: SectionFile, offset: int) -> int | None:
        """The first start of a line, or end of the file, at `offset` or after it."""
        for at in range(offset - 1, offset + MAX_LINE_BYTES, LINE_BYTES):
            data = read_at(file, LINE_BYTES, at)
            if (found := data.find(b"\n")) >= 0:
                return at + found + 1
            if at + LINE_BYTES >= self._size:
                return self._size
        return None
