"""Answering requests for records, from any thread or loop of one process."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from aiorecords.engine import Scope
from aiorecords.engine.channel import Channel
from aiorecords.engine.driver import Driver
from aiorecords.engine.run import Run
from aiorecords.errors import StorageError
from aiorecords.formats.records import origin_id
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.random_access.catalog import Catalog
from aiorecords.ops.reading.random_access.fetching import MAX_JOB_BYTES, Fetcher, LocalFiles
from aiorecords.ops.reading.random_access.layout import RecordLayout
from aiorecords.ops.reading.random_access.ranges import ReadPlan
from aiorecords.runtime.threads import InterruptibleFuture, post, relay

T = TypeVar("T")

FEW_RECORDS = 16
"""Below this many local records with a block each, reading them one by one is faster than planning the reads."""

_inherited: list[object] = []
"""Scopes that came through a fork. Collecting them would close what the parent is using."""


def closed_error(source_name: str) -> StorageError:
    return StorageError(f"This {source_name} is closed.")


class _JobRunner:
    """An engine that stays up to run the jobs that are submitted to it."""

    def __init__(self) -> None:
        started: Future[tuple[asyncio.AbstractEventLoop, Scope]] = InterruptibleFuture()

        async def serve(root: Scope, channel: Channel[Any]) -> None:
            started.set_result((asyncio.get_running_loop(), root))
            await asyncio.Event().wait()

        self.driver = Driver(Run(), serve)
        # A fork drops the engine's thread, and with it the only other reference to the root.
        weakref.finalize(self, _abandon, self.driver, started).atexit = False
        try:
            self.driver.start()
            self._loop, self._root = started.result()
        except BaseException:
            self.driver.close()
            raise

    def submit(self, job: Callable[[Scope], Awaitable[T]], source_name: str) -> Future[T]:
        """Cancelling the future cancels the job."""
        future: Future[T] = InterruptibleFuture()
        loop, root = self._loop, self._root  # The engine must not keep this object, whose end is what stops it.

        async def run() -> T:
            return await job(root)

        def start() -> None:
            task = root.spawn(run())
            task.add_done_callback(lambda _: relay(task, future, closed_error(source_name)))
            future.add_done_callback(lambda _: future.cancelled() and post(loop, task.cancel))

        if not post(loop, start):
            raise closed_error(source_name)
        return future


def _abandon(driver: Driver, root: object) -> None:
    if driver.pid != os.getpid():
        _inherited.append(root)
    driver.abandon()


class Lookup:
    """One process's descriptors, connections and threads. Blocking reads of local files need no thread."""

    def __init__(self, access: Access, layout: RecordLayout, source_name: str) -> None:
        self._access = access
        self._layout = layout
        self._source_name = source_name
        self._lock = threading.Lock()
        self._runner: _JobRunner | None = None
        self._local: LocalFiles | None = None
        self._is_closed = False

    def submit(self, job: Callable[[Scope], Awaitable[T]]) -> Future[T]:
        with self._lock:  # So that no job arrives after the engine was told to stop.
            if self._is_closed:
                raise closed_error(self._source_name)
            self._runner = self._runner or _JobRunner()
            return self._runner.submit(job, self._source_name)

    def read(self, catalog: Catalog, numbers: list[int]) -> list[bytes]:
        if not catalog.is_local:
            future = self.submit(lambda scope: self.fetch(scope, catalog, numbers))
            try:
                return future.result()
            finally:
                future.cancel()  # After Ctrl-C.
        with self._lock:
            if self._is_closed:
                raise closed_error(self._source_name)
            files = self._local = self._local or LocalFiles(catalog, self._layout)
        if len(numbers) < 2 or (len(numbers) < FEW_RECORDS and len(catalog) == catalog.block_count):
            return [_read_one(catalog, self._layout, files, number) for number in numbers]
        plan = ReadPlan(catalog, np.array(numbers, np.int64), MAX_JOB_BYTES)
        return self._layout.payloads(plan.in_order([files.read(job) for job in plan.jobs]))

    async def fetch(self, scope: Scope, catalog: Catalog, numbers: list[int]) -> list[bytes]:
        if not numbers:
            return []
        fetcher = scope.memoize(
            Fetcher, lambda owner: Fetcher(owner.child(owner.metrics), self._access, catalog, self._layout)
        )
        frames = await fetcher.frames(np.array(numbers, np.int64))
        return await scope.work(self._layout.payloads, frames, nbytes=frames.nbytes)

    def detach(self) -> Driver | None:
        """Accept no more. The caller closes the driver, if there is one."""
        with self._lock:
            self._is_closed = True
            if self._local:
                self._local.close()
            return self._runner.driver if self._runner else None


def _read_one(catalog: Catalog, layout: RecordLayout, files: LocalFiles, number: int) -> bytes:
    file, offset, size, first, _, _ = location = catalog.locate(number)
    buffer = memoryview(bytearray(size))
    files.source(file).read_ranges([(offset, 0, size)], buffer)
    table = np.array([[0, 0, size, origin_id(catalog.files[file].name), first, offset]], np.int64)
    return layout.record(buffer, table, location)
