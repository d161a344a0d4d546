"""Loading and storing pages. A disk error is never raised here: the pages count as missing, with a warning."""

import contextlib
import errno
import logging
import math
import os
import threading
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from aiorecords._native import core
from aiorecords.storage.cache import spans
from aiorecords.storage.cache.locks import DownloadClaim
from aiorecords.storage.cache.space import CacheSpace, spare_bytes
from aiorecords.storage.cache.spans import PAGE_BYTES, SPAN_BYTES, CorruptCacheError, SpanFile, SpanHeader
from aiorecords.storage.names.paths import printable
from aiorecords.storage.source import FileInfo

SUBFOLDER = f"shards-v{spans.VERSION}"
CLAIMS = "claims"
MAX_OPEN_SPANS = 7
TOUCH_SECONDS = 10.0
"""A span's modification time says when it was last used, to within this."""

log = logging.getLogger("aiorecords.cache")


class PageRange:
    """Whole pages of one file, from `offset`, to be loaded into `buffer`."""

    def __init__(self, offset: int, buffer: memoryview) -> None:
        self.offset = offset
        self.buffer = buffer
        self.missing = np.ones(spans.page_count(len(buffer)), bool)
        self.is_complete = False
        self.has_room = False
        """Whether a span file has room for one of the missing pages."""

    def gaps(self) -> list[tuple[int, int]]:
        """Where in the buffer each run of missing pages starts and stops."""
        return _runs(self.missing, len(self.buffer))


class ShardFolder:
    """One iterator's handle on a cache folder. Its methods block, and any thread may call them."""

    def __init__(self, cache_dir: str, limit_bytes: int | None, *, is_read_only: bool = False) -> None:
        self.path = os.path.join(cache_dir, SUBFOLDER)
        self.space = CacheSpace(self.path, limit_bytes)
        self.can_write = not is_read_only
        self._is_prepared = False
        self._touched: dict[str, float] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def digests(self) -> set[str]:
        """The `name_digest` of each file that has a span here."""
        self._prepare()
        try:
            return set(map(spans.digest_in, os.listdir(self.path)))
        except OSError:
            return set()

    def find(self, info: FileInfo, offset: int = 0) -> FileInfo | None:
        """`info` with the size and version cached for `offset`, or None if nothing is cached there."""
        header = spans.read_header(self._path_of(info, offset // SPAN_BYTES))
        return header and FileInfo(info.url, info.name, header.size, header.version)

    def new_claim(self, name: str) -> DownloadClaim:
        return DownloadClaim(os.path.join(self.path, CLAIMS), name)

    def acquire(self, claim: DownloadClaim, offset: int, nbytes: int) -> bool:
        """Whether the caller should download these bytes now, as no one else is doing so."""
        self._prepare()
        if self.can_write:
            with self._writing():
                return claim.acquire(offset, nbytes)
        return True

    def load(self, info: FileInfo, pages: PageRange) -> None:
        """Fill in the missing pages that are cached and intact."""
        for number, offset, start, stop in _by_span(pages.offset, len(pages.buffer)):
            path, missing = self._path_of(info, number), pages.missing[start // PAGE_BYTES : spans.page_count(stop)]
            try:
                with SpanFile(path) as span:
                    if span.header.content == (info.name, info.size, info.version, number):
                        self._touch(path)
                        pages.has_room |= _load_span(span, offset, pages.buffer[start:stop], missing)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except (CorruptCacheError, OSError):
                pages.has_room = True
                self.warn(path, f"The cached copy of {info.name} is corrupt, so that part is fetched again.")
        pages.is_complete = not pages.missing.any()

    @contextlib.contextmanager
    def open_pages(self, info: FileInfo, start: int, stop: int) -> Iterator["core._Pages"]:
        """The cached pages of this version around a range, and at the file's start. Eviction does not affect them."""
        size, runs = info.size or 0, []
        # One span more, for a record that starts in the range and ends beyond it.
        numbers = range(max(0, start - 1) // SPAN_BYTES, min(stop + SPAN_BYTES, size - 1) // SPAN_BYTES + 1)
        with contextlib.ExitStack() as stack:
            for number in {0, *numbers[:MAX_OPEN_SPANS]}:
                with contextlib.suppress(OSError, CorruptCacheError):
                    span = stack.enter_context(SpanFile(path := self._path_of(info, number)))
                    if span.header.content == (info.name, info.size, info.version, number):
                        self._touch(path)
                        runs.append(span.page_run(number * SPAN_BYTES))
            yield size, tuple(runs)

    def store(self, info: FileInfo, group: str, offset: int, data: memoryview) -> bool:
        """Write whole pages of a file that has a size and a version, and return whether all were stored."""
        self._prepare()
        if self.can_write:
            with self._writing():
                if spare_bytes(self.path) < len(data):
                    raise OSError(errno.ENOSPC, "The disk is nearly full")
                ranges = list(_by_span(offset, len(data))) or [(0, 0, 0, 0)]
                stored = [self._store_span(info, group, span, at, data[start:stop]) for span, at, start, stop in ranges]
                return all(stored)
        return False

    def warn(self, topic: str, message: str) -> None:
        with self._lock:
            if topic in self._warned:
                return
            self._warned.add(topic)
        log.warning("%s", message)

    def _store_span(self, info: FileInfo, group: str, number: int, offset: int, data: memoryview) -> bool:
        assert info.size is not None and info.version is not None
        capacity = min(SPAN_BYTES, info.size - number * SPAN_BYTES)
        path = self._path_of(info, number)
        header = SpanHeader(info.name, info.size, info.version, number, capacity, group)
        for is_first_try in (True, False):
            with contextlib.suppress(FileNotFoundError, CorruptCacheError), SpanFile(path, os.O_RDWR) as span:
                may_grow = is_first_try and span.header.capacity < capacity and not self.space.is_full
                if span.header.content == header.content and not may_grow:
                    return span.write(offset, data)
            if is_first_try and not self.space.admit(path, header):
                break
        return False

    def _path_of(self, info: FileInfo, span: int) -> str:
        return os.path.join(self.path, spans.file_name(info.name, span))

    def _touch(self, path: str) -> None:
        if time.monotonic() > self._touched.get(path, -math.inf) + TOUCH_SECONDS:
            self._touched[path] = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(path)

    def _prepare(self) -> None:
        if self.can_write and not self._is_prepared:
            with self._writing():
                os.makedirs(self.path, exist_ok=True)
                os.close(os.open(os.path.join(self.path, CLAIMS), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666))
                self.space.trim()
                self._is_prepared = True

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.can_write = False
            self.warn(
                "writing",
                f"Cannot write to the cache in {printable(self.path)}: {error.strerror}. "
                "This iteration streams whatever is not cached yet.",
            )


def _load_span(span: SpanFile, offset: int, buffer: memoryview, missing: NDArray[np.bool_]) -> bool:
    """Load the `missing` pages, and return whether the span has room for any that it lacks.

    Corruption raises only after the intact pages are loaded.
    """
    stored = span.checksums(offset, len(buffer))
    if stored.all() and missing.all() and len(stored) == len(missing):
        runs = [(0, len(buffer))]
    else:
        runs = _runs(missing[: len(stored)] & (stored != 0), len(buffer))
    is_corrupt = False
    for start, stop in runs:
        run = slice(start // PAGE_BYTES, spans.page_count(stop))
        missing[run] = stored[run] != np.frombuffer(span.read(offset + start, buffer[start:stop]), "<u4")
        is_corrupt |= bool(missing[run].any())
    if is_corrupt:
        raise CorruptCacheError
    return bool(missing[: len(stored)].any())


def _runs(pages: NDArray[np.bool_], nbytes: int) -> list[tuple[int, int]]:
    edges = (np.flatnonzero(np.diff(pages, prepend=False, append=False)) * PAGE_BYTES).tolist()
    return [(start, min(stop, nbytes)) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _by_span(offset: int, nbytes: int) -> Iterator[tuple[int, int, int, int]]:
    """For each span that a range touches: its number, the offset in it, and the start and stop in the range."""
    start = 0
    while start < nbytes:
        number, within = divmod(offset + start, SPAN_BYTES)
        stop = min(nbytes, start + SPAN_BYTES - within)
        yield number, within, start, stop
        start = stop
