"""Doing the reads of a request, with bounds on requests, scratch memory and open files."""

import asyncio
import threading
from collections import Counter, OrderedDict
from itertools import pairwise

import numpy as np

from aiorecords._native import core
from aiorecords.engine import Scope
from aiorecords.formats.records import Records
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.random_access.catalog import Catalog
from aiorecords.ops.reading.random_access.layout import RecordLayout
from aiorecords.ops.reading.random_access.ranges import ReadJob, ReadPlan
from aiorecords.runtime.requests import max_requests
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.source import Source
from aiorecords.storage.store import changed_error
from aiorecords.storage.stores.local import LocalSource
from aiorecords.storage.tasks import map_ordered
from aiorecords.values.composite import Indices

MAX_OPEN_FILES = 64
LOCAL_JOBS = 4
REMOTE_JOBS = 16
MAX_JOB_BYTES = 4 << 20


class LocalFiles:
    """Blocking reads, from any number of threads. An evicted file closes when its last reader leaves."""

    def __init__(self, catalog: Catalog, layout: RecordLayout) -> None:
        self._catalog = catalog
        self._layout = layout
        self._sources: OrderedDict[int, LocalSource] = OrderedDict()
        self._limit = MAX_OPEN_FILES
        self._lock = threading.Lock()
        self._unused_pool = ThreadPool(1, "disk")  # LocalSource needs one, but read_ranges never uses it.

    def source(self, file: int) -> LocalSource:
        with self._lock:
            source = self._sources.pop(file, None) or LocalSource(self._catalog.files[file], self._unused_pool)
            self._sources[file] = source
            if len(self._sources) > self._limit:
                self._sources.popitem(last=False)
        return source

    def read(self, job: ReadJob) -> Records:
        buffer = memoryview(core.Block(job.nbytes))
        files, *columns = job.reads.T.tolist()
        for low, high in pairwise([*np.flatnonzero(np.diff(job.reads[:, 0], prepend=-1)).tolist(), len(files)]):
            self.source(files[low]).read_ranges(zip(*(column[low:high] for column in columns), strict=True), buffer)
        return self._layout.frames(self._catalog, job, buffer)

    def close(self) -> None:
        with self._lock:
            self._limit = 0
            self._sources.clear()


class _StoredFiles:
    """Concurrent reads through `Access`. A source may hold a descriptor or a stream, so only so many stay open."""

    def __init__(self, scope: Scope, access: Access, catalog: Catalog, layout: RecordLayout) -> None:
        self._scope = scope
        self._access = access
        self._catalog = catalog
        self._layout = layout
        self._sources: dict[int, Source] = {}
        self._readers: Counter[int] = Counter()
        self._limit = max_requests()
        self._requests = asyncio.Semaphore(self._limit)

    async def read(self, job: ReadJob) -> Records:
        buffer = memoryview(core.Block(job.nbytes))
        await map_ordered(lambda read: self._fill(buffer, *read), job.reads.tolist(), limit=self._limit)
        nbytes = len(buffer) * self._layout.frame_cost
        return await self._scope.work(self._layout.frames, self._catalog, job, buffer, nbytes=nbytes)

    async def _fill(self, buffer: memoryview, file: int, offset: int, start: int, stop: int) -> None:
        info = self._catalog.files[file]
        async with self._requests:
            self._sources[file] = source = self._sources.pop(file, None) or self._access.open(self._scope, info)
            self._readers[file] += 1
            try:
                if len(self._sources) > max(MAX_OPEN_FILES, self._limit):
                    idle = next(other for other in self._sources if not self._readers[other])
                    await self._sources.pop(idle).aclose()
                if await source.read_into(offset, buffer[start:stop]) < stop - start:
                    raise changed_error(info, "it has become shorter")
            finally:
                self._readers[file] -= 1

    async def aclose(self) -> None:
        while self._sources:
            await self._sources.popitem()[1].aclose()


class Fetcher:
    """Reads frames for as long as `scope` lasts, in scratch buffers of about a quarter of the download quota."""

    def __init__(self, scope: Scope, access: Access, catalog: Catalog, layout: RecordLayout) -> None:
        scratch_bytes = scope.run.budget.downloads.limit // 4
        self._catalog = catalog
        self._scope = scope
        self._width = LOCAL_JOBS if catalog.is_local else REMOTE_JOBS
        self._job_bytes = max(1, min(MAX_JOB_BYTES, scratch_bytes // (2 * self._width)))
        self._jobs = asyncio.Semaphore(self._width)
        self._local = LocalFiles(catalog, layout)
        self._stored = _StoredFiles(scope, access, catalog, layout)
        self._pool = scope.thread_pool(LOCAL_JOBS, "disk")
        scope.on_close(self._local.close)
        scope.on_close(self._stored.aclose)

    async def frames(self, numbers: Indices) -> Records:
        """The frames of the records `numbers`, of which there is at least one. They are not yet verified."""
        work, nbytes = self._scope.work, len(numbers) * 64
        plan = await work(ReadPlan, self._catalog, numbers, self._job_bytes, nbytes=nbytes)
        parts = await map_ordered(self._read, plan.jobs, limit=self._width)
        return await work(plan.in_order, parts, nbytes=nbytes)

    async def _read(self, job: ReadJob) -> Records:
        async with self._jobs:
            if self._catalog.is_local:
                return await self._scope.work(self._local.read, job, pool=self._pool)
            return await self._stored.read(job)
