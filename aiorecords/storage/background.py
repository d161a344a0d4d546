"""A `Storage` on an event loop of its own, for callers that block and for callers whose loop must stay free."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from logging import getLogger
from typing import Any, TypeVar

from aiorecords.errors import StorageError
from aiorecords.runtime.loop_thread import LoopThread
from aiorecords.runtime.threads import InterruptibleFuture, relay
from aiorecords.storage.client import Storage
from aiorecords.storage.tasks import cancel_all

T = TypeVar("T")

log = getLogger("aiorecords.storage")


class BackgroundStorage:
    """Runs storage calls for any thread. Closing it cancels running calls and aborts uncommitted uploads."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._storage = Storage(options)
        self.cleanup = contextlib.AsyncExitStack()
        """Unwound on the loop when closing."""
        self.cleanup.push_async_callback(self._storage.aclose)
        self._pid = os.getpid()
        self._lock = threading.RLock()  # A finalizer may close it from inside `submit`.
        self._is_stopping = False
        self._calls: set[asyncio.Task[Any]] = set()
        self._thread = LoopThread("files", self._serve)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child, in which the loop does not run."""
        return os.getpid() != self._pid

    async def _serve(self, stop: asyncio.Event) -> None:
        await stop.wait()
        await cancel_all(self._calls)
        await self.cleanup.aclose()

    def submit(self, work: Callable[[Storage], Awaitable[T]]) -> Future[T]:
        if self.is_inherited:
            raise StorageError("A file cannot be used in a forked child. Open it again there.")
        future: Future[T] = InterruptibleFuture()
        with self._lock:
            if self._is_stopping:
                raise StorageError("The file is closed.")
            self._thread.start()  # Only now, when the caller has arranged to close it.
            self._thread.loop.call_soon_threadsafe(self._start, work, future)
        return future

    def _start(self, work: Callable[[Storage], Awaitable[T]], future: Future[T]) -> None:
        async def call() -> T:
            return await work(self._storage)

        task = asyncio.create_task(call())
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        task.add_done_callback(lambda _: relay(task, future, StorageError("The file was closed while it was in use.")))

    def call(self, work: Callable[[Storage], Awaitable[T]]) -> T:
        return self.submit(work).result()

    def stop(self) -> None:
        """Begin to close, without waiting."""
        if not self.is_inherited:
            with self._lock:
                self._is_stopping = True
                self._thread.stop()

    def close(self) -> None:
        self.stop()
        self._thread.join()

    async def aclose(self) -> None:
        self.stop()
        await self._thread.ajoin()

    def drop(self, name: str) -> None:
        """Close, and warn that the writer of `name` was garbage-collected without being closed."""
        if not self.is_inherited:
            log.warning("%s was never closed, so it was not written. Use it in a `with` block.", name)
            self.close()


def run(options: Mapping[str, Any] | None, work: Callable[[Storage], Awaitable[T]]) -> T:
    background = BackgroundStorage(options)
    try:
        result = background.call(work)
        background.close()  # Not in a `finally`, which Ctrl-C could cut short.
    except BaseException:
        background.close()
        raise
    return result


async def arun(options: Mapping[str, Any] | None, work: Callable[[Storage], Awaitable[T]]) -> T:
    async with contextlib.aclosing(BackgroundStorage(options)) as background:
        return await asyncio.wrap_future(background.submit(work))
