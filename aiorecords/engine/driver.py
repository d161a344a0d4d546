"""Running stages on a private loop thread, so that reading goes on whatever the caller does."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from aiorecords._native import core
from aiorecords.engine.channel import Channel
from aiorecords.engine.checkpoint.start import Flushes
from aiorecords.engine.checkpoint.state import State
from aiorecords.engine.exception_wrapping import unwrap_from_loop
from aiorecords.engine.plan import Plan
from aiorecords.engine.run import Run
from aiorecords.engine.scope import Scope, Settings
from aiorecords.errors import WorkerError
from aiorecords.runtime.loop_thread import LoopThread
from aiorecords.values.items import LAZY_BYTES, Items

T = TypeVar("T")

OUTPUT_CHUNKS = 8

_running: set["Driver"] = set()


class ReadyChunk(NamedTuple):
    """A chunk whose elements are ready for the consumer."""

    elements: list[Any] | Items
    state: State
    skip: int
    flushes: Flushes
    """The flushes so far. A later one cannot have changed these elements, so their checkpoints leave it out."""
    number: int
    """From 1."""
    nbytes: int

    def listed_from(self, start: int) -> list[Any]:
        """The next elements: all of a list, or a few that are lazy."""
        if isinstance(elements := self.elements, list):
            return elements
        count = len(elements)
        return elements.slice(start, min(count, start + count * LAZY_BYTES // self.nbytes + 1)).tolist()


class Driver:
    """Runs `job` in a root scope until it ends or is stopped, and then ends all that it started."""

    def __init__(self, run: Run, job: Callable[[Scope, Channel[Any]], Awaitable[None]]) -> None:
        self.run = run
        self.channel: Channel[Any] = Channel(OUTPUT_CHUNKS, run.budget.output_bytes, run.budget.hold)
        self.pid = os.getpid()
        self._thread = LoopThread("engine", lambda stop: self._supervise(stop, job), self._finish)

    def start(self) -> None:
        """Call it once closing is arranged. A second call does nothing."""
        self._thread.start()

    def has_output(self) -> bool:
        """Whether a consumer need not wait. Another may have taken a chunk, and left some of its elements."""
        return self.channel.is_ready() or length_hint(self.run.metrics.delivered[1]) > 0

    def close(self) -> None:
        if self._stop():
            self._thread.join()
            _release_memory()  # Again, since the consumer has let go of the last chunks only now.

    async def aclose(self) -> None:
        if self._stop():
            await self._thread.ajoin()
            await self.run.user_loop.wait_for_tasks()

    def abandon(self) -> None:
        """Close on behalf of an iterator that was dropped. This can happen on any thread, inside any lock."""
        is_ours = threading.current_thread().name.startswith("aiorecords-")
        if is_ours or asyncio._get_running_loop():
            if self.pid == os.getpid():
                self._thread.stop()
        else:
            self.close()

    def _stop(self) -> bool:
        if self.pid != os.getpid():
            return False  # A forked child has neither the thread nor the right to end the parent's workers.
        self._thread.stop()
        return True

    async def _supervise(self, stop: asyncio.Event, job: Callable[[Scope, Channel[Any]], Awaitable[None]]) -> None:
        _running.add(self)
        root = Scope(self.run, Settings(self.run.start.epoch), self.run.metrics.consumer)

        async def attempt() -> None:
            try:
                await job(root, self.channel)
                self.channel.close()
            except Exception as error:
                self.channel.close(unwrap_from_loop(error))

        root.spawn(attempt()).add_done_callback(lambda _: stop.set())
        await stop.wait()
        self.channel.close(WorkerError("The pipeline was stopped before the end of its data."))
        await root.aclose()

    def _finish(self) -> None:
        self.run.join_threads()
        _running.discard(self)
        _release_memory()


def _release_memory() -> None:
    if not _running:
        core.release_idle_blocks()


def iteration_driver(plan: Plan, run: Run, *, lazily: bool = False, **settings: Any) -> Driver:
    """A driver whose channel fills with the `ReadyChunk`s of one iteration. `settings` are for `Plan.open`."""

    async def deliver(root: Scope, channel: Channel[ReadyChunk]) -> None:
        cursor = plan.open(root, run.start.position, **settings)
        number = 0
        while chunk := await cursor.pull():
            items, flushes, number = chunk.items, run.flushes, number + 1
            elements: list[Any] | Items = items.tolist() if items.is_listed else items
            if not (items.is_listed or (lazily and items.is_lazy)):
                elements = await cursor.scope.work(items.tolist, nbytes=items.nbytes)
            channel.put(ReadyChunk(elements, chunk.state, chunk.skip, flushes, number, items.nbytes), items.nbytes)
            del chunk, items, elements
            await channel.wait_until(channel.has_room)

    return Driver(run, deliver)


def run_blocking(job: Callable[[Scope], Awaitable[T]]) -> T:
    """The result of one engine job, for a caller that has no iterator."""

    async def deliver(root: Scope, channel: Channel[tuple[T]]) -> None:
        channel.put((await job(root),), 0)

    driver = Driver(Run(), deliver)
    try:
        driver.start()
        driver.channel.block_until(lambda: driver.channel.is_closed)
        driver.close()  # Not in a `finally`, which Ctrl-C could cut short.
    except BaseException:
        driver.close()
        raise
    if driver.channel.error is not None:
        raise driver.channel.error
    result: T = driver.channel.take_all()[0][0]
    return result


def _close_all() -> None:
    for driver in list(_running):
        driver.close()


atexit.register(_close_all)
