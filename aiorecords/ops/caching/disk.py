"""Elements kept on disk: a folder for each key, with segments that are named for the elements they hold.

A segment is written to a draft (a temporary file) and renamed when it is whole. Every writer makes the same stream, so
writers need no lock: one whose draft has been overtaken keeps only the frames that are still new.
"""

import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import secrets
import time
from bisect import bisect_right
from collections.abc import Generator, Iterator
from itertools import pairwise
from operator import itemgetter
from typing import BinaryIO, NamedTuple

from aiorecords.engine import Chunk
from aiorecords.errors import StorageError
from aiorecords.ops.caching import segments
from aiorecords.ops.caching.entry import Entry, EntryWriter
from aiorecords.ops.caching.segments import SegmentReader
from aiorecords.storage.cache.locks import try_lock
from aiorecords.storage.cache.space import spare_bytes
from aiorecords.storage.cache.spans import CorruptCacheError, write_all
from aiorecords.storage.names.paths import printable

SUBFOLDER = f"elements-v{segments.VERSION}"
ABOUT = "about.json"
ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
FILE_NAME = re.compile(r"(\d+)-(\d+)\.segment|(\d+)\.end|[0-9a-f]{16}\.draft|about\.json")

SEGMENT_BYTES = 128 << 20
SEGMENT_SECONDS = 30.0
FIRST_SEGMENT_SECONDS = 0.25
"""A killed process loses its draft. So a draft is committed after this long, doubling up to `SEGMENT_SECONDS`."""

log = logging.getLogger("aiorecords.cache")


class Segment(NamedTuple):
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}.segment"


class Contents:
    """The files in an entry's folder at one moment."""

    def __init__(self, folder: str) -> None:
        matches = []
        with contextlib.suppress(OSError):
            matches = list(filter(None, map(FILE_NAME.fullmatch, os.listdir(folder))))
        self.names = [match[0] for match in matches]
        self.segments = sorted(Segment(int(match[1]), int(match[2])) for match in matches if match[1])
        self.ends = {int(match[3]) for match in matches if match[3]}

    def chain(self, ordinal: int) -> Iterator[Segment]:
        """The segments that hold the elements from `ordinal` on, up to the first missing range."""
        for segment in self.segments:
            if segment.start <= ordinal < segment.stop:
                yield segment
                ordinal = segment.stop

    def covered_until(self, ordinal: int = 0) -> int:
        return max((segment.stop for segment in self.chain(ordinal)), default=ordinal)


class DiskEntry(Entry):
    """With `is_unordered`, the stream differs between iterations, so it is kept as one segment or not at all."""

    def __init__(self, path: str, key: object, steps: list[str], max_bytes: int | None, *, is_unordered: bool) -> None:
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
        self.folder = os.path.join(path, SUBFOLDER, digest)
        self.seed = int(digest[:8], 16)
        self.steps = steps
        self.max_bytes = max_bytes
        self.is_unordered = is_unordered
        self.can_write = True

    def read(self, ordinal: int) -> Generator[Chunk, None, bool]:
        with contextlib.suppress(OSError):
            os.utime(self.folder)
        while chain := list((contents := Contents(self.folder)).chain(ordinal)):
            if self.is_unordered and (chain[0].stop not in contents.ends or not self._is_intact(chain[0])):
                return False
            for segment in chain:
                for chunk in self._read_segment(segment, ordinal):
                    ordinal += len(chunk.items)
                    yield chunk
                if ordinal < segment.stop and self.is_unordered:
                    raise StorageError(f"The cache in {printable(self.folder)} broke while it was read. Start again.")
                if ordinal < segment.stop or ordinal in contents.ends:
                    return ordinal in contents.ends
        return ordinal in contents.ends

    def writer(self) -> EntryWriter:
        return _DiskWriter(self)

    def _is_intact(self, segment: Segment) -> bool:
        """Checked before reading, because an unordered stream cannot be continued from a corrupt frame."""
        return sum(len(chunk.items) for chunk in self._read_segment(segment, 0)) == segment.stop

    def _read_segment(self, segment: Segment, ordinal: int) -> Iterator[Chunk]:
        """Ends early, with a warning, at the first thing that is wrong."""
        path, reader = os.path.join(self.folder, segment.name), None
        try:
            with open(path, "rb", buffering=0) as file:
                reader = SegmentReader(file.fileno(), self.seed, *segment)
                yield from reader.chunks(ordinal)
        except (CorruptCacheError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else printable(str(error))
            log.warning("Cannot use the cache file %s: %s. Its elements are made again.", printable(path), reason)
            if reader:
                with contextlib.suppress(OSError):
                    self._truncate(path, Segment(segment.start, reader.ordinal), reader.offset)

    def _truncate(self, path: str, good: Segment, good_bytes: int) -> None:
        if good_bytes and not self.is_unordered:
            os.replace(path, kept := os.path.join(self.folder, good.name))
            os.truncate(kept, good_bytes)
        else:
            os.unlink(path)


class _DiskWriter(EntryWriter):
    def __init__(self, entry: DiskEntry) -> None:
        self.is_active = entry.can_write
        self._entry = entry
        self._draft: BinaryIO | None = None
        self._draft_path = ""
        self._start = self._stop = -1
        """The elements in the draft, or with none in it, the first one that the entry lacks."""
        self._frames: list[tuple[int, int]] = []
        """The first element of each frame in the draft, and its offset."""
        self._draft_bytes = self._entry_bytes = self._unchecked_bytes = 0
        self._seconds = FIRST_SEGMENT_SECONDS
        self._due = 0.0

    def add(self, ordinal: int, chunk: Chunk) -> None:
        with self._writing():
            self._prepare()
            size = len(chunk.items)
            if ordinal > self._stop:
                self.is_active = False  # What lies after a missing range could not be served.
            elif self._stop < ordinal + size:
                self._write(chunk.slice(self._stop - ordinal, size) if ordinal < self._stop else chunk)
            if not self._entry.is_unordered and (self._draft_bytes >= SEGMENT_BYTES or time.monotonic() > self._due):
                self._commit()

    def finish(self, total: int) -> None:
        with self._writing():
            self._prepare()
            self._commit(is_last=True)
            if self._stop == total:
                open(os.path.join(self._entry.folder, f"{total}.end"), "wb").close()

    def close(self) -> None:
        with self._writing():
            if not self._entry.is_unordered:
                self._commit()
        self._drop()

    def _prepare(self) -> None:
        if self._stop >= 0:
            return
        entry = self._entry
        os.makedirs(entry.folder, exist_ok=True)
        contents = Contents(entry.folder)
        for name in contents.names:
            with contextlib.suppress(FileNotFoundError):
                if name.endswith(".draft"):
                    _remove_if_orphaned(os.path.join(entry.folder, name))
                elif name != ABOUT:
                    self._entry_bytes += os.path.getsize(os.path.join(entry.folder, name))
        about = json.dumps({"aiorecords_cache": segments.VERSION, "pipeline": entry.steps}).encode()
        with contextlib.suppress(FileExistsError), open(os.path.join(entry.folder, ABOUT), "xb") as file:
            file.write(about)
        self._entry_bytes += len(about)
        self._start = self._stop = 0 if entry.is_unordered else contents.covered_until()

    def _write(self, chunk: Chunk) -> None:
        entry, is_truncated = self._entry, False
        room = float("inf") if entry.max_bytes is None else entry.max_bytes - self._entry_bytes - self._draft_bytes
        while (size := sum(map(len, buffers := segments.frame(entry.seed, self._stop, chunk)))) > room:
            if not is_truncated:
                log.warning(
                    "cache(path) has reached max_bytes=%d, so each epoch makes the rest again.", entry.max_bytes
                )
            self.is_active, entry.can_write, is_truncated = False, False, True
            if (count := int(len(chunk.items) * room / size)) <= 0:
                return
            chunk = chunk.slice(0, count)
        self._unchecked_bytes += size
        if self._draft is None or self._unchecked_bytes > 1 << 20:
            self._unchecked_bytes = 0
            if spare_bytes(entry.folder) < size:
                raise OSError(errno.ENOSPC, "The disk is nearly full")
        self._append(b"".join(buffers), len(chunk.items))

    def _append(self, frame: bytes, count: int) -> None:
        if self._draft is None:
            self._draft_path = os.path.join(self._entry.folder, f"{secrets.token_hex(8)}.draft")
            # Unbuffered, so that a fork has nothing to flush into it.
            self._draft = open(self._draft_path, "xb", buffering=0)  # noqa: SIM115 - it stays open from call to call
            while not try_lock(self._draft.fileno()):
                time.sleep(0.001)  # Another iteration is looking at whether it is an orphan.
            self._due = time.monotonic() + self._seconds
            self._seconds = min(SEGMENT_SECONDS, 2 * self._seconds)
        write_all(self._draft.fileno(), frame, self._draft_bytes)
        self._frames.append((self._stop, self._draft_bytes))
        self._draft_bytes += len(frame)
        self._stop += count

    def _commit(self, *, is_last: bool = False) -> None:
        if self._draft is None:
            return
        folder, segment = self._entry.folder, Segment(self._start, self._stop)
        new = segment.stop - Contents(folder).covered_until(segment.start)
        if new > 0 and (is_last or 2 * new >= segment.stop - segment.start):
            os.replace(self._draft_path, os.path.join(folder, segment.name))
            self._entry_bytes += self._draft_bytes
        elif new > 0:
            # Dropping it all would leave a hole, and so the rest uncached, if the other writer has stopped.
            return self._keep_from(segment.stop - new)
        self._drop()
        self._start = self._stop = Contents(folder).covered_until(segment.start)

    def _keep_from(self, ordinal: int) -> None:
        """Move the frame that holds `ordinal`, and those after it, to a new draft."""
        first = bisect_right(self._frames, ordinal, key=itemgetter(0)) - 1
        if first > 0:
            edges = [*self._frames[first:], (self._stop, self._draft_bytes)]
            with open(self._draft_path, "rb") as old:
                old.seek(edges[0][1])
                self._drop()
                self._start = self._stop = edges[0][0]
                for (start, offset), (stop, end) in pairwise(edges):
                    self._append(old.read(end - offset), stop - start)

    def _drop(self) -> None:
        if self._draft is not None:
            with contextlib.suppress(OSError), self._draft:
                os.unlink(self._draft_path)
        self._draft, self._draft_bytes, self._frames = None, 0, []

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.is_active = self._entry.can_write = False
            self._drop()
            log.warning(
                "Cannot write to the cache in %s: %s. This iteration goes on without it.",
                printable(self._entry.folder),
                error.strerror,
            )


def _remove_if_orphaned(draft: str) -> None:
    with open(draft, "rb") as file:
        # Its writer locks it before the first write, and the lock dies with the writer.
        if os.fstat(file.fileno()).st_size and try_lock(file.fileno()):
            os.unlink(draft)
