"""Reading the records that start in a byte range of a local TFRecord file, with no knowledge of the bytes before it."""

import contextlib

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.formats.protocols import DenseParser, Section, SectionReader, SplitterState
from aiorecords.formats.records import TABLE_WIDTH, Records, origin_id
from aiorecords.formats.section_file import SectionFile, read_at
from aiorecords.values.items import Items

REUSED_BYTES = 512 << 10
"""The buffer of records that are parsed as they are read. It stays in the core's own cache."""
PIECE_ROWS = 1024
MAX_OUTPUT_BYTES = 64 << 20
"""Bounds what a wrong guess of the records' size can reserve."""
LONGEST_RECORD_BYTES, LONGEST_MEAN_BYTES = 16 << 20, 1 << 20
"""Longer records are read in order, since finding the first one means trying every byte before it."""


def _guess_record_bytes(file: SectionFile, offset: int) -> int:
    with contextlib.suppress(OSError):  # The cache may hold only a rank's part of the file.
        return 16 + min(int.from_bytes(read_at(file, 8, offset), "little"), REUSED_BYTES)
    return 1024


class TFRecordSectionReader(SectionReader):
    def __init__(self, name: str, size: int, max_record_bytes: int, parser: DenseParser | None) -> None:
        self._name = name
        self._size = size
        self._max_record_bytes = min(max_record_bytes, size, LONGEST_RECORD_BYTES)
        self._parser = parser
        self._record_bytes = 0

    def read(self, file: SectionFile, start: int, stop: int, is_aligned: bool) -> Section:
        if not self._record_bytes:
            self._record_bytes = _guess_record_bytes(file, start if is_aligned else 0)
        parts: list[Items] = []
        first, needed, read_seconds, is_intact = start if is_aligned else -1, 0, 0.0, True
        origin, native = origin_id(self._name), self._parser.native if self._parser else None
        while start < stop and is_intact:
            room, buffer_bytes = self._sizes(stop - start)
            buffer = memoryview(core.Block(max(needed, buffer_bytes)))
            table = arrays.empty((PIECE_ROWS if native else room, TABLE_WIDTH), np.int64)
            outputs, count, found, end, needed, is_intact, seconds = core.read_tfrecords(
                file, start, stop, first >= 0, self._max_record_bytes, origin, buffer, table, room, native
            )
            if count:
                self._record_bytes = (end - found) // count
                parts.append(
                    self._parser.columns(outputs, count) if self._parser else Records((buffer,), table[:count])
                )
            first, start, read_seconds = found if first < 0 else first, end, read_seconds + seconds
            is_intact &= end >= stop or end + needed <= self._size
        is_intact &= start - first <= LONGEST_MEAN_BYTES * max(8, sum(map(len, parts))) or not parts
        return Section(parts, first, start, is_intact, read_seconds)

    def state_after(self, state: SplitterState, section: Section) -> SplitterState:
        return SplitterState(section.end, state.number + section.length)

    def _sizes(self, nbytes: int) -> tuple[int, int]:
        """How many records to make room for in `nbytes` of the file, and the size of the buffer to read them into."""
        typical = self._record_bytes
        if self._parser:
            room = min(nbytes * 17 // 16 // typical + 8, MAX_OUTPUT_BYTES // self._parser.row_bytes)
            return max(1, room), REUSED_BYTES + 2 * typical
        return min(2 * nbytes // typical + 8, MAX_OUTPUT_BYTES // 256), nbytes + 2 * typical + 4096
