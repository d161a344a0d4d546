"""Keeping a folder of spans within its size limit.

Evicting the least recently used span would drop each one just before the next epoch asks for it. So a dataset never
evicts its own spans, nor those of a dataset that is being read: what came first stays, and the rest is streamed.
"""

import contextlib
import os
import shutil
import threading
import time
from collections import deque
from typing import NamedTuple

from aiorecords.storage.cache import spans
from aiorecords.storage.cache.locks import locked
from aiorecords.storage.cache.spans import PAGE_BYTES, SpanHeader

LEDGER = "ledger"
"""Holds the total length of the spans, and is the lock under which they are made and removed."""
LEDGER_BYTES = 20

IDLE_SECONDS = 7 * 86_400
"""A span that was not used for this long may be evicted, whichever dataset it belongs to."""


class StoredSpan(NamedTuple):
    used: float
    path: str
    file_bytes: int
    disk_bytes: int


def stored_spans(folder: str) -> list[StoredSpan]:
    """The spans in `folder`, the least recently used first."""
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if spans.FILE_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    found.append(StoredSpan(status.st_mtime, entry.path, status.st_size, status.st_blocks * 512))
    return sorted(found)


def spare_bytes(folder: str) -> int:
    """The free space of the disk, less a reserve that the cache never uses."""
    usage = shutil.disk_usage(folder)
    return usage.free - min(usage.total // 20, 1 << 30)


class CacheSpace:
    """One iterator's accounting and eviction for the folder. Its methods block, and any thread may call them."""

    def __init__(self, folder: str, limit_bytes: int | None) -> None:
        self.is_full = False
        self._folder = folder
        self._ledger = os.path.join(folder, LEDGER)
        self._user_limit_bytes = limit_bytes
        self._limit_bytes: int | None = None
        self._used_bytes = 0
        self._started = time.time()
        self._groups: set[str] = set()
        self._victims: deque[StoredSpan] | None = None
        self._lock = threading.Lock()

    def protect(self, group: str) -> None:
        self._groups.add(group)

    def trim(self) -> None:
        """Shrink a folder that was filled under a larger limit."""
        with self._lock, locked(self._ledger) as ledger:
            if self._user_limit_bytes is not None and (_read_total(ledger) or 0) > self._user_limit_bytes:
                self._recount()
                _write_total(ledger, self._used_bytes)

    def admit(self, path: str, header: SpanHeader) -> bool:
        """Ensure that `path` is a span of this version, with as much of the capacity as fits. False if none does."""
        with self._lock, locked(self._ledger) as ledger:
            present = spans.read_header(path)
            held = present.capacity if present and present.content == header.content else None
            if held == header.capacity:
                return True
            total = _read_total(ledger)
            if total is None or self._limit_bytes is None:
                self._recount()
            else:
                self._used_bytes = total
            assert self._limit_bytes is not None
            # A span with partial capacity is recreated only once there is ample room for all of it.
            if held is not None and self._used_bytes + header.file_bytes - held > self._limit_bytes:
                self.is_full = True
                return True
            self._remove(path)
            fitting = self._fit(header)
            # The total comes first, so a kill leaves it too high, which the next recount repairs.
            _write_total(ledger, self._used_bytes + (fitting.file_bytes if fitting else 0))
            if fitting:
                spans.create(path, fitting)
            return fitting is not None

    def _fit(self, header: SpanHeader) -> SpanHeader | None:
        assert self._limit_bytes is not None
        while (excess := self._used_bytes + header.file_bytes - self._limit_bytes) > 0:
            if not self._evict_one():
                self.is_full = True
                capacity = (header.capacity - excess) // PAGE_BYTES * PAGE_BYTES
                return header._replace(capacity=capacity) if capacity > 0 else None
        return header

    def _recount(self) -> None:
        stored = deque(stored_spans(self._folder))
        self._used_bytes = LEDGER_BYTES + sum(span.file_bytes for span in stored)
        available = spare_bytes(self._folder) + sum(span.disk_bytes for span in stored)
        self._limit_bytes = available // 2 if self._user_limit_bytes is None else self._user_limit_bytes
        while stored and self._user_limit_bytes is not None and self._used_bytes > self._user_limit_bytes:
            self._remove(stored.popleft().path)

    def _evict_one(self) -> bool:
        if self._victims is None:
            self._victims = self._find_victims()
        while self._victims:
            victim = self._victims.popleft()
            with contextlib.suppress(FileNotFoundError):
                if os.stat(victim.path).st_mtime == victim.used:
                    self._remove(victim.path)
                    return True
        return False

    def _find_victims(self) -> deque[StoredSpan]:
        stored = stored_spans(self._folder)
        groups = [header.group if (header := spans.read_header(span.path)) else None for span in stored]
        busy = self._groups | {group for span, group in zip(stored, groups, strict=True) if span.used >= self._started}
        return deque(
            span
            for span, group in zip(stored, groups, strict=True)
            if group not in busy or span.used < self._started - IDLE_SECONDS
        )

    def _remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            size = os.lstat(path).st_size
            os.unlink(path)
            self._used_bytes -= size


def remove_spans(folder: str, paths: list[str]) -> None:
    with locked(os.path.join(folder, LEDGER)) as ledger:
        os.ftruncate(ledger, 0)  # Whoever needs the total next counts again.
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _read_total(ledger: int) -> int | None:
    text = os.pread(ledger, LEDGER_BYTES, 0)
    return int(text) if len(text) == LEDGER_BYTES and text.isdigit() else None


def _write_total(ledger: int, total: int) -> None:
    spans.write_all(ledger, b"%0*d" % (LEDGER_BYTES, max(0, total)), 0)
