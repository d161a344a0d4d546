"""The places where a user's function can run: a thread, several threads, processes, or an event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentTypeError
from aiorecords.ops.execution.tasks import Done, Runner
from aiorecords.values.items import Items, Objects
from aiorecords.workers.steps import Applied, Step, add_note, apply_steps


@dataclass(frozen=True)
class Execution:
    """How to run a function. Neighbours with equal settings share one trip."""

    workers: int = 0
    threads: int = 0
    concurrency: int = 0
    """Set exactly for `async def` functions."""
    ordered: bool = True
    initializer: Callable[[], object] | None = None
    timeout_seconds: float | None = None

    def runner(self, owner: Scope, steps: Sequence[Step]) -> Runner:
        if self.workers:
            return _Processes(owner, steps, self)
        if self.concurrency:
            return _Coroutines(steps, self.concurrency)
        return _Threads(owner, steps, max(1, self.threads))


def _done(applied: Applied) -> Done:
    return Done(Objects(applied.results), applied.consumed, applied.error, applied.seconds)


class _Threads(Runner):
    def __init__(self, owner: Scope, steps: Sequence[Step], width: int) -> None:
        self.width = width
        self._steps = steps
        self._pool = owner.thread_pool(width, "map")

    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        stop = threading.Event()
        try:
            return await scope.work(self._apply, items, stop, pool=self._pool)
        finally:
            stop.set()

    def _apply(self, items: Items, stop: threading.Event) -> Done:
        applied = apply_steps(self._steps, items.tolist(), stop)
        if applied.results and inspect.iscoroutine(applied.results[0]):
            for result in filter(inspect.iscoroutine, applied.results):
                result.close()
            raise ArgumentTypeError(
                f"The function in {self._steps[-1].label} returned a coroutine. Make it an async def that awaits."
            )
        return _done(applied)


class _Processes(Runner):
    piece_seconds = 0.06  # A trip costs this process about a millisecond, which the workers' cores may have to pay.

    def __init__(self, owner: Scope, steps: Sequence[Step], execution: Execution) -> None:
        from aiorecords.workers.pool import ProcessPool

        self.width = execution.workers
        self._pool = ProcessPool(
            steps, workers=self.width, initializer=execution.initializer, timeout_seconds=execution.timeout_seconds
        )
        owner.on_close(self._pool.aclose)

    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        applied = await self._pool.apply(items.tolist(), ordinal)
        now = perf_counter()
        scope.run.meters.record(scope.meter, now - applied.seconds, now, "workers")
        return _done(applied)


class _Coroutines(Runner):
    def __init__(self, steps: Sequence[Step], width: int) -> None:
        self.width = width
        (self._step,) = steps
        self._turn = asyncio.Semaphore(width)

    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        async with self._turn:
            applied = await scope.run.user_loop.call(self._apply, items.tolist())
        now = perf_counter()
        scope.run.meters.record(scope.meter, now - applied.seconds, now, "async")
        return _done(applied)

    async def _apply(self, elements: list[Any]) -> Applied:
        started, step = perf_counter(), self._step
        results: list[Any] = []
        for index, element in enumerate(elements):
            try:
                result = await step.fn(element)
                if not step.is_filter:
                    results.append(result)
                elif result:
                    results.append(element)
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                add_note(error, f"Raised in {step.label}.")
                if isinstance(error, StopAsyncIteration):
                    raise RuntimeError("the function raised StopAsyncIteration") from error
                return Applied(results, index, error, perf_counter() - started)
        return Applied(results, len(elements), None, perf_counter() - started)
