"""TFRecord files: records checked where they lie, and copied only if they straddle two blocks.

Skipping passes over a damaged payload by its verified length, and over a header with one damaged byte by the length
that the other eleven imply. After worse damage it searches a window of fixed size, so that what it finds does not
depend on how the bytes arrived.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.calls import Call
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.compression.wrappers import compression_by_magic, unsupported_compression
from aiorecords.formats.options import settle_count
from aiorecords.formats.protocols import Format, OnSkip, Splitter, SplitterState
from aiorecords.formats.records import LENGTH, TABLE_WIDTH, Records, origin_id, record_error
from aiorecords.values.composite import Indices
from aiorecords.values.items import Outcome

HEADER_BYTES = 12
FRAME_BYTES = 16
MAX_RECORD_BYTES = 1 << 30
SEARCH_BYTES = 16 << 20

# Why the kernel stopped, as in kernels/tfrecord.h.
NEEDS_MORE, TABLE_FULL, BAD_LENGTH, BAD_PAYLOAD, TOO_LONG = range(5)

LENGTH_PROBLEM = "the length does not match its checksum"
PAYLOAD_PROBLEM = "the data does not match its checksum"

_ADVICE = "Replace the file, or pass on_error='skip' to read around the damage."
_TEXT_START = re.compile(rb"(\xef\xbb\xbf)?[ -~\t\r\n]{8}")
_NOTHING = memoryview(b"")
_NO_ROWS = np.empty((0, TABLE_WIDTH), np.int64)


@dataclass(frozen=True)
class TFRecordFormat(Format):
    """Records of up to `max_record_bytes` each, with both checksums verified."""

    name = "read_tfrecord"
    has_indexes = True
    max_record_bytes: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        settle_count(self, "max_record_bytes", least=1)

    def identity(self) -> Call:
        return Call.of(self.name, max_record_bytes=self.max_record_bytes != MAX_RECORD_BYTES and self.max_record_bytes)

    def splitter(self, name: str, place: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return _TFRecordSplitter(name, place, on_skip, self.max_record_bytes)

    def is_uncompressed(self, head: bytes) -> bool:
        header = head[:HEADER_BYTES]
        return len(header) == HEADER_BYTES and core.split_tfrecords(header, 0, _NO_ROWS, 0, 0, 0, 0)[0] != BAD_LENGTH


class Framed(NamedTuple):
    """Whole records as a file holds them, and where each ends in `data`."""

    data: memoryview
    ends: Indices

    def cut(self, count: int) -> "tuple[Framed, Framed]":
        """The first `count` records, and the others."""
        size = int(self.ends[count - 1]) if count else 0
        return Framed(self.data[:size], self.ends[:count]), Framed(self.data[size:], self.ends[count:] - size)


def frame(records: Records) -> Framed:
    data = memoryview(core.frame_tfrecords(records.buffers, records.table))
    return Framed(data, np.cumsum(records.table[:, LENGTH] + FRAME_BYTES))


def joined(pieces: Sequence[Framed]) -> Framed:
    if len(pieces) == 1:
        return pieces[0]
    *starts, size = accumulate((len(piece.data) for piece in pieces), initial=0)
    data = memoryview(core.Block(size))
    for start, piece in zip(starts, pieces, strict=True):
        data[start : start + len(piece.data)] = piece.data
    return Framed(data, np.concatenate([piece.ends + start for start, piece in zip(starts, pieces, strict=True)]))


class _Held:
    """Bytes that wait for more. Memory is only ever appended to, since records may point into what came before."""

    def __init__(self) -> None:
        self._memory = _NOTHING
        self._start = self._stop = 0

    def __len__(self) -> int:
        return self._stop - self._start

    def view(self) -> memoryview:
        return self._memory[self._start : self._stop]

    def append(self, data: memoryview, needed: int, slack: int) -> None:
        if self._start + needed > len(self._memory):
            held = self.view()
            self._memory = memoryview(core.Block(needed + slack))
            self._memory[: len(held)] = held
            self._start, self._stop = 0, len(held)
        self._memory[self._stop : self._stop + len(data)] = data
        self._stop += len(data)

    def keep_last(self, count: int) -> None:
        self._start = self._stop - count
        if not count:
            self._memory, self._start, self._stop = _NOTHING, 0, 0


class _Found:
    """The records of one call to the splitter."""

    def __init__(self, room: int) -> None:
        self.buffers: list[memoryview] = []
        self.table = arrays.empty((room, TABLE_WIDTH), np.int64)
        self.count = 0

    def grow(self, extra_rows: int) -> None:
        table = arrays.empty((2 * self.count + extra_rows, TABLE_WIDTH), np.int64)
        table[: self.count] = self.table[: self.count]
        self.table = table

    def records(self) -> Records:
        return Records(tuple(self.buffers), self.table[: self.count])


class _TFRecordSplitter(Splitter):
    def __init__(self, name: str, place: SplitterState, on_skip: OnSkip | None, max_record_bytes: int) -> None:
        self._name = name
        self._origin = origin_id(name)
        self._on_skip = on_skip
        self._max_record_bytes = max_record_bytes
        self._offset = self._fed = place.offset
        self._number = place.number
        extra = place.extra or {}
        self._drop_bytes: int = extra.get("drop", 0)  # what is left of a record that is being skipped
        self._in_damage: bool = extra.get("damage", False)  # more garbage here belongs to the last report
        self._held = _Held()
        self._needed = HEADER_BYTES  # how many bytes from `_offset` the next step takes
        self._is_searching = False
        self._typical_bytes = 512

    @property
    def state(self) -> SplitterState:
        extra = {"drop": self._drop_bytes, "damage": self._in_damage} if self._drop_bytes or self._in_damage else None
        return SplitterState(self._offset, self._number, extra)

    @property
    def wanted_offset(self) -> int:
        return self._fed

    def feed(self, data: memoryview) -> Outcome:
        self._fed += len(data)
        found = _Found(len(data) * 9 // 8 // self._typical_bytes + 8)
        try:
            while data and self._held:
                missing = self._needed - len(self._held)
                self._hold(data[:missing])
                data = data[missing:]
                if len(self._held) == self._needed:
                    self._held.keep_last(len(self._consume(self._held.view(), found, is_end=False)))
            if data and (rest := self._consume(data, found, is_end=False)):
                self._hold(rest)
        except Exception as error:
            return Outcome(found.records(), error)
        return Outcome(found.records())

    def finish(self) -> Outcome:
        found = _Found(0)
        try:
            rest = self._consume(self._held.view(), found, is_end=True)
            self._held.keep_last(0)
            if len(rest) >= HEADER_BYTES:
                self._report(f"the file ends after {len(rest)} of this record's {self._needed} bytes", rest)
            elif rest and not self._in_damage:
                self._report(f"the file ends {len(rest)} bytes into this record's header", rest)
            self._offset += len(rest)
        except Exception as error:
            return Outcome(found.records(), error)
        return Outcome(found.records())

    def _hold(self, data: memoryview) -> None:
        # A search window slides, and without slack every step of it would copy all that is held.
        self._held.append(data, self._needed, slack=SEARCH_BYTES if self._is_searching else 0)

    def _consume(self, data: memoryview, found: _Found, *, is_end: bool) -> memoryview:
        """Take all that can be decided from `data`, and return the rest, which is less than `_needed`."""
        self._is_searching = False
        while True:
            if self._drop_bytes:
                dropped = min(self._drop_bytes, len(data))
                self._drop_bytes -= dropped
                self._offset += dropped
                data = data[dropped:]
            stop, used, length = self._split(data, found)
            data = data[used:]
            if stop == NEEDS_MORE:
                self._needed = HEADER_BYTES if len(data) < HEADER_BYTES else FRAME_BYTES + length
                return data
            if stop == TABLE_FULL:
                found.grow(len(data) // self._typical_bytes + 8)
            elif stop == BAD_PAYLOAD:
                self._report(PAYLOAD_PROBLEM, _NOTHING)
                self._drop_bytes, self._in_damage = FRAME_BYTES + length, True
            elif not self._pass_header(data, length, is_end):
                self._needed, self._is_searching = SEARCH_BYTES, True
                return data

    def _split(self, data: memoryview, found: _Found) -> tuple[int, int, int]:
        rows, buffer = found.table[found.count :], len(found.buffers)
        stop, count, used, length = core.split_tfrecords(
            data, self._max_record_bytes, rows, buffer, self._origin, self._number, self._offset
        )
        if count:
            found.buffers.append(data)
            found.count += count
            self._number += count
            self._offset += used
            self._in_damage = False
            self._typical_bytes = used // count
        return stop, used, length

    def _pass_header(self, data: memoryview, excess_length: int, is_end: bool) -> bool:
        """Get past a header that is damaged, or intact with `excess_length`. False if that takes more of the file."""
        if self._on_skip is None:
            raise self._header_error(data, excess_length)
        size = core.repair_tfrecord(data)
        is_proven = size > 0
        if not is_proven:
            is_whole = len(data) < SEARCH_BYTES
            if is_whole and not is_end:
                return False
            size, is_proven = core.resync_tfrecords(data[:SEARCH_BYTES], is_whole)
            if not is_proven and not is_whole and SEARCH_BYTES < FRAME_BYTES + excess_length < 1 << 40:
                size, is_proven = FRAME_BYTES + excess_length, True  # It ends beyond the window, as its header says.
        if is_proven or excess_length or not self._in_damage:
            self._on_skip(self._header_error(data, excess_length))
            self._number += 1
        self._drop_bytes, self._in_damage = size, not is_proven
        return True

    def _header_error(self, data: memoryview, excess_length: int) -> CorruptRecordError:
        if not excess_length:
            return self._error(LENGTH_PROBLEM, data)
        problem = (
            f"its length is {excess_length} bytes, more than max_record_bytes={self._max_record_bytes}. "
            "Raise that limit if records this long are expected."
        )
        return record_error(CorruptRecordError, self._name, self._number, self._offset, problem)

    def _report(self, problem: str, header: memoryview) -> None:
        error = self._error(problem, header)
        if self._on_skip is None:
            raise error
        self._on_skip(error)
        self._number += 1

    def _error(self, problem: str, header: memoryview) -> CorruptRecordError:
        advice = "" if self._on_skip else _ADVICE
        head = bytes(header[:HEADER_BYTES])
        if self._offset == 0 and head and not TFRecordFormat().is_uncompressed(head):
            kind = compression_by_magic(head)
            if kind:
                advice = (
                    f"It starts like {kind} data: pass compression={kind!r}, unless it is damaged or compressed twice."
                )
            elif unsupported := unsupported_compression(head):
                advice = f"It seems that {unsupported}"
            elif _TEXT_START.match(head):
                advice = "Check that this is a TFRecord file. It starts like text, which read_text or read_csv reads."
            else:
                advice = f"Check that this is a TFRecord file. {advice}"
        return record_error(CorruptRecordError, self._name, self._number, self._offset, f"{problem}. {advice}".rstrip())
