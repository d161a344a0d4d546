"""Index files beside uncompressed TFRecord files, as DALI and the `tfrecord` package have them.

Each line is `offset length`, where the length includes the frame. Nothing ties an index to its file, so it is checked
against the file's size when it is parsed, and against each record that is read through it.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from operator import sub
from typing import NamedTuple

import numpy as np

from aiorecords._native import core
from aiorecords.errors import CorruptRecordError, IndexMismatchError
from aiorecords.formats.protocols import OnSkip, unless_skipped
from aiorecords.formats.records import LENGTH, START, Records
from aiorecords.formats.tfrecord.framing import FRAME_BYTES, HEADER_BYTES, LENGTH_PROBLEM, PAYLOAD_PROBLEM
from aiorecords.values.composite import Indices
from aiorecords.values.items import Outcome

SUFFIXES = (".tfindex", ".idx", ".index")
MARK_BYTES = 128 << 10
MAX_PART_BYTES = 64 << 20

_LINE_START = re.compile(rb"\n[ \t\r]*(\d+)")
_REBUILD = "Build the index again with `aiorecords index`."
# By the statuses in kernels/index.h.
_LINE_PROBLEMS = {
    1: "is not two numbers, `offset length`",
    2: "does not start where the record before it ends",
    3: f"has a length below the {FRAME_BYTES} bytes of a record's frame",
}
# By the results in kernels/tfrecord.h.
_RECORD_PROBLEMS = {1: LENGTH_PROBLEM, 2: PAYLOAD_PROBLEM}
_MISMATCH_PROBLEMS = {
    3: f"the record there has another length than the index says. {_REBUILD}",
    4: f"no record starts where the index says. {_REBUILD} If that fails, the file itself is corrupt.",
}


def split_query(url: str) -> tuple[str, str]:
    """A web URL before its `?` and from there on. It gets a path, so that no name made from it is another host's."""
    if not re.match(r"(?i)https?://", url):
        return url, ""
    path, separator, query = url.partition("?")
    return path + "/" * (path.count("/") == 2), separator + query


def index_names(url: str) -> list[str]:
    """Where the index of `url` may be, likeliest first. The first is where the writers put it."""
    path, query = split_query(url)
    # No extension is removed from `train.tfrecord-00001-of-00008` or `part.7`: all the shards would share one stem.
    stem = re.sub(r"(?<=[^/])\.[A-Za-z]+\Z", "", path)
    names = dict.fromkeys(base + suffix for suffix in SUFFIXES for base in (path, stem))
    return [name + query for name in names if name != path]


def parse_index(data: bytes, name: str, file_size: int) -> Indices:
    """The n + 1 boundaries of the n records that the index `name` lists, which must fill `file_size` bytes."""
    boundaries = np.zeros(data.count(b"\n") + 2, np.int64)
    status, count = core.parse_index(data, boundaries[1:])
    if status:
        message = f"{name}: the line for record {count} {_LINE_PROBLEMS[status]}. {_REBUILD}"
        raise IndexMismatchError(message, url=name, record=count)
    if boundaries[count] != file_size:
        message = (
            f"{name}: the index does not fit its file: it covers {boundaries[count]} bytes, and the file has "
            f"{file_size}. {_REBUILD} A compressed file cannot have one."
        )
        raise IndexMismatchError(message, url=name)
    return boundaries[: count + 1]


def check_count(boundaries: Indices, name: str, count: int) -> None:
    if len(boundaries) - 1 != count:
        message = f"{name}: the index lists {len(boundaries) - 1} records, but {count} were counted before. {_REBUILD}"
        raise IndexMismatchError(message, url=name)


class IndexMark(NamedTuple):
    """A line of an index. Lines do not say which record they are for, so only from a mark can a part be read."""

    number: int
    offset: int
    """Of the record in its file."""
    position: int
    """Of the line in the index."""


INDEX_START = IndexMark(0, 0, 0)


class IndexMarker:
    """Marks a line in every `MARK_BYTES` of an index, which it may be given in parts."""

    def __init__(self) -> None:
        self.end = INDEX_START
        self._marks: list[IndexMark] = []

    @property
    def marks(self) -> tuple[IndexMark, ...]:
        """The last is the end. A short index has none."""
        return (*self._marks, self.end) if self._marks else ()

    def add(self, lines: bytes, boundaries: Indices) -> None:
        number, _, position = self.end
        for at in range(-position % MARK_BYTES or MARK_BYTES, len(lines), MARK_BYTES):
            if line := _LINE_START.search(lines, at):
                offset = int(line[1])
                row = int(np.searchsorted(boundaries, offset))
                self._marks.append(IndexMark(number + row, offset, position + line.start() + 1))
        self.end = IndexMark(number + len(boundaries) - 1, int(boundaries[-1]), position + len(lines))


def are_marks_of(marks: Sequence[IndexMark], count: int) -> bool:
    """Whether an `IndexMarker` could have made `marks` for `count` records."""
    for before, after in pairwise([INDEX_START, *marks]):
        records, nbytes, index_bytes = map(sub, after, before)
        fits = nbytes >= FRAME_BYTES * records > 0 or nbytes == records == 0
        if not fits or not 0 <= index_bytes <= MAX_PART_BYTES:
            return False
    return not marks or marks[-1].number == count


def parse_index_part(data: bytes, first: IndexMark, last: IndexMark) -> Indices | None:
    """The boundaries from one mark to another, or None if `data` is not the lines between them."""
    before = b"0 %d\n" % first.offset if first.number else b""
    try:
        boundaries = parse_index(before + data, "", last.offset)[bool(before) :]
    except IndexMismatchError:
        return None
    return boundaries if len(boundaries) - 1 == last.number - first.number else None


def format_index(boundaries: Indices) -> bytes:
    """The lines for the records between `boundaries`. They need not start at 0, so a file can be made in parts."""
    return core.format_index(np.ascontiguousarray(boundaries, np.int64))


def verified(frames: Records, on_skip: OnSkip | None = None) -> Outcome:
    """The records inside `frames`, each of which is the bytes that one line of an index points to. None is copied.

    A corrupt record goes to `on_skip`, or else ends the outcome with `CorruptRecordError`. An index that does not fit
    always ends it, with `IndexMismatchError`.
    """
    parts = []
    error: Exception | None = None
    while error is None:
        result, count = core.check_tfrecords(frames.buffers, frames.table)
        parts.append(frames.table[:count])
        if not result:
            break
        if result in _MISMATCH_PROBLEMS:
            error = frames.error(IndexMismatchError, count, _MISMATCH_PROBLEMS[result])
        else:
            corruption = frames.error(CorruptRecordError, count, f"{_RECORD_PROBLEMS[result]}. Replace the file.")
            error = unless_skipped(corruption, on_skip)
        frames = frames.slice(count + 1, len(frames))
    intact = np.concatenate(parts)
    intact[:, START] += HEADER_BYTES
    intact[:, LENGTH] -= FRAME_BYTES
    return Outcome(Records(frames.buffers, intact), error)
