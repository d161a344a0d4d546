"""Threads and tasks that end when their owner does."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from aiorecords.runtime.threads import STUCK_SECONDS, ThreadPool

T = TypeVar("T")
R = TypeVar("R")


def suppress_unretrieved(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging an error that nobody is left to receive."""
    if not future.cancelled():
        future.exception()


async def in_thread(pool: ThreadPool, fn: Callable[..., T], *args: Any) -> T:
    """Call `fn` on a thread. If cancelled, wait for a call that has begun: it may be using the caller's buffer."""
    job = pool.submit(fn, *args)
    future = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        future.add_done_callback(suppress_unretrieved)
        if not job.cancel():
            await asyncio.wait([future], timeout=STUCK_SECONDS)
        raise


class SharedCall(Generic[T]):
    """A blocking call that all concurrent callers wait for together. Cancelling one does not stop it."""

    def __init__(self, pool: ThreadPool, fn: Callable[[], T]) -> None:
        self._pool = pool
        self._fn = fn
        self._future: asyncio.Future[T] | None = None

    async def __call__(self) -> T:
        if self._future is None or self._future.done():
            self._future = self._pool.call(self._fn)
            self._future.add_done_callback(suppress_unretrieved)
        return await asyncio.shield(self._future)


class SingleFlight:
    """One call at a time for each key. The first caller makes it, in its own task, and the others share its error."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Future[Exception | None]] = {}

    async def run(self, key: Hashable, call: Callable[[], Awaitable[None]]) -> None:
        """Make the call, or wait for the one under way. That may be cancelled, so check that its work was done."""
        if key in self._running:
            if (error := await asyncio.shield(self._running[key])) is not None:
                raise error
            return
        self._running[key], error = asyncio.get_running_loop().create_future(), None
        try:
            await call()
        except Exception as raised:
            error = raised
            raise
        finally:
            self._running.pop(key).set_result(error)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for them, dropping their errors."""
    tasks = list(tasks)
    for task in tasks:
        task.add_done_callback(suppress_unretrieved)
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


async def map_ordered(fn: Callable[[T], Awaitable[R]], items: Sequence[T], *, limit: int = 32) -> list[R]:
    """Await `fn` of each item, `limit` at a time. The first error stops the rest."""
    if len(items) <= 1:
        return [await fn(item) for item in items]
    results: dict[int, R] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            results[index] = await fn(item)

    tasks = [asyncio.create_task(work()) for _ in range(min(limit, len(items)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)
    return [results[index] for index in range(len(items))]
