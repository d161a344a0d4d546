"""Prefetching a rank's shuffled records, a window at a time, as far as the budget allows.

Within a window the records are read in file order. The larger its fraction of the data, the closer they lie and the
more reads merge. Where even the largest is too sparse for that, small windows flow better.

A large window yields nothing until it is complete. So with a cold cache, which keeps what small windows fetch, they
start small and double, until their requests have cost about a quarter of a large one.
"""

import asyncio
from collections import deque
from typing import NamedTuple

import numpy as np

from aiorecords.engine import Scope
from aiorecords.engine.budget import Share
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.formats.records import Records
from aiorecords.ops.reading.random_access.catalog import Catalog
from aiorecords.ops.reading.random_access.fetching import Fetcher
from aiorecords.ops.reading.random_access.ranges import merge_policy
from aiorecords.ops.sharding.records import RankRecords
from aiorecords.values.composite import Indices

BOOKKEEPING_BYTES = 160
"""The size of a window's tables for each record."""

FIRST_WINDOW_RECORDS = 256
SMALL_WINDOW_BYTES = 4 * CHUNK_BYTES
MAX_WINDOWS = 6


class _PendingWindow(NamedTuple):
    task: asyncio.Task[Records]
    nbytes: int


class ReadWindows:
    """The frames of `records` from `start` on. A quarter of this reader's budget is the fetcher's."""

    def __init__(
        self, scope: Scope, catalog: Catalog, fetcher: Fetcher, records: RankRecords, start: int, *, is_cached: bool
    ) -> None:
        self._scope = scope
        self._catalog = catalog
        self._fetcher = fetcher
        self._records = records
        self._first = self._next = start
        self._windows: deque[_PendingWindow] = deque()
        self._held_bytes = self._given_bytes = 0
        self._is_ramping = is_cached and not catalog.is_local and catalog.nbytes > SMALL_WINDOW_BYTES
        self._share = Share(scope.run.budget.downloads, scope.settings.weight)
        scope.on_close(self._release)

    async def next(self) -> Records | None:
        """The next window. The caller has released the one before."""
        self._charge(-self._given_bytes)
        self._given_bytes = 0
        metrics = self._scope.run.metrics
        missed_bytes = metrics.cache_miss_bytes
        await self._start_windows()
        if not self._windows:
            return None
        task, self._given_bytes = self._windows.popleft()
        frames = await task
        self._share.consume(self._given_bytes)
        if self._is_ramping:
            self._is_ramping = (
                self._next - self._first > FIRST_WINDOW_RECORDS or metrics.cache_miss_bytes > missed_bytes
            )
            await self._start_windows()
        return frames

    async def _start_windows(self) -> None:
        while self._next < self._records.length and len(self._windows) < (1 if self._is_ramping else MAX_WINDOWS):
            count, nbytes = self._size()
            # Under take: up to its count, and if that proves too low, in windows that double.
            missing = self._scope.settings.wanted - (self._next - self._first)
            if -count < missing <= 0 and self._windows:
                break
            count = int(min(count, missing + 1 if missing > 0 else 16 - missing))
            if self._held_bytes and self._held_bytes + nbytes > self._share.nbytes * 3 // 4:
                break
            numbers, nbytes = await self._scope.work(self._choose, count, nbytes, nbytes=count * 16)
            self._next += len(numbers)
            self._charge(nbytes)
            self._windows.append(_PendingWindow(self._scope.spawn(self._fetcher.frames(numbers)), nbytes))

    def _size(self) -> tuple[int, int]:
        """The most records, and the most bytes, for the next window."""
        catalog, policy = self._catalog, merge_policy(self._catalog)
        block_bytes = catalog.nbytes // catalog.block_count
        record_bytes = catalog.frame_bytes // len(catalog) + BOOKKEEPING_BYTES
        nbytes = self._share.nbytes * 3 // 8
        count = max(1, min(nbytes // record_bytes, self._records.length - self._next))
        mean_gap_bytes = catalog.nbytes // count - block_bytes
        if mean_gap_bytes > 2 * policy.max_gap_bytes or catalog.block_count > 16 * policy.max_waste * count:
            count = max(1, min(count, SMALL_WINDOW_BYTES // record_bytes, 4 * policy.reads_per_job))
        # The first records should not wait for a large download.
        begun = self._next - self._first
        download_bytes = min(catalog.nbytes, count * (block_bytes + BOOKKEEPING_BYTES) * (policy.max_waste + 1))
        self._is_ramping &= 4 * begun * policy.max_gap_bytes < download_bytes
        if self._is_ramping or (not begun and catalog.nbytes > SMALL_WINDOW_BYTES):
            count = min(count, begun + FIRST_WINDOW_RECORDS)
        return count, min(nbytes, 2 * count * record_bytes)

    def _choose(self, count: int, nbytes: int) -> tuple[Indices, int]:
        numbers = self._records.numbers(self._next, self._next + count)
        totals = np.cumsum(self._catalog.frame_sizes(numbers) + BOOKKEEPING_BYTES)
        count = max(1, int(np.searchsorted(totals, nbytes, "right")))
        return numbers[:count], int(totals[count - 1])

    def _charge(self, nbytes: int) -> None:
        self._held_bytes += nbytes
        self._scope.run.budget.charge(self._share.quota, nbytes)

    def _release(self) -> None:
        self._windows.clear()
        self._charge(-self._held_bytes)
        self._share.close()
