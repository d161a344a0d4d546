"""Adaptive batching: a stream is split into tasks that are sized to what the work costs, and several run at once."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple

from aiorecords.engine import Chunk, Plan, Position, Scope, Stage
from aiorecords.engine.checkpoint.state import restore
from aiorecords.engine.chunk import CHUNK_BYTES, GAP, LARGE_CHUNK_BYTES, MAX_CHUNK_ELEMENTS
from aiorecords.engine.cursor import Cursor, drop_first
from aiorecords.engine.exception_wrapping import wrap_for_loop
from aiorecords.engine.prefetcher import Prefetcher
from aiorecords.engine.scope import SkipHandler
from aiorecords.engine.skipping import can_skip
from aiorecords.values.items import Items, Objects, Outcome, concat

TASK_SECONDS = 0.015
"""Long enough to hide the cost of a round trip, and short enough to keep workers evenly busy."""

MAX_GROWTH = 8

MAX_UNMEASURED_ELEMENTS = 64
"""The most elements in a task until the size of a result is known."""


class TaskResult(NamedTuple):
    """The results of a task's first `consumed` elements. If there is an `error`, the next element caused it."""

    items: Items
    consumed: int
    error: BaseException | None = None
    seconds: float = 0.0


class Runner(ABC):
    """One way of doing a stage's work."""

    width = 1
    """How many tasks it works on at once."""
    is_sized_by_user = True
    """Whether the user set `width`. If so, that many tasks run even over the budget."""
    is_adaptive = True
    """If false, the work is known to be quick, and a task is a whole chunk unless its results are very large."""
    task_seconds = TASK_SECONDS
    guessed_bytes = 0
    """The assumed size of an element's result, until one has been seen."""

    @abstractmethod
    async def run(self, scope: Scope, items: Items, ordinal: int) -> TaskResult:
        """`ordinal` is the first element's number, for messages."""


def run_in_tasks(
    scope: Scope,
    source: Plan,
    position: Position,
    runner: Runner,
    *,
    drops: bool = False,
    ordered: bool = True,
    on_skip: SkipHandler | None = None,
    **settings: Any,
) -> Stage:
    """The stage that gives `runner`'s results for the elements of `source`.

    Work that makes one element of each keeps its input's positions, so a resumed iteration skips without working. Work
    that `drops` elements, or may skip some, has its input's position as its state. `settings` are for `Plan.open`.
    """
    on_skip = on_skip or scope.settings.on_skip
    drops |= bool(on_skip) and not scope.settings.leaves_gaps
    at, skip = (restore(Position, position.state, scope.metrics.name), position.skip) if drops else (position, 0)
    scheduler = _Scheduler(scope, source.open(scope, at, **settings), runner, on_skip)
    return drop_first(scope, scheduler.chunks(drops=drops, ordered=ordered), skip)


class _Task(NamedTuple):
    position: Position
    outcome: asyncio.Task[Outcome]
    nbytes: int


class _Scheduler:
    def __init__(self, scope: Scope, cursor: Cursor, runner: Runner, on_skip: SkipHandler | None) -> None:
        self._on_skip = on_skip
        self._scope = scope
        self._cursor = cursor
        self._runner = runner
        self._depth = 2 * runner.width if runner.is_adaptive else runner.width
        # Many cores leave quick tasks as large as they are. The budget then limits how many run at once.
        max_bytes, sharers = (CHUNK_BYTES, self._depth) if runner.is_adaptive else (LARGE_CHUNK_BYTES, 1)
        self._task_bytes = min(max_bytes, scope.run.budget.queues.limit // sharers)
        self._size = 1 if runner.is_adaptive else MAX_CHUNK_ELEMENTS
        self._result_bytes = runner.guessed_bytes
        self._slots = asyncio.Semaphore(1 if runner.width == 1 else self._depth + 1)

    async def chunks(self, *, drops: bool, ordered: bool) -> Stage:
        least = self._runner.width if self._runner.is_sized_by_user else 1
        tasks: AsyncIterator[_Task]
        if ordered:
            tasks = Prefetcher(self._scope, self._tasks(), lambda task: task.nbytes, depth=self._depth, min_depth=least)
        else:
            tasks = self._as_completed()
            self._scope.on_close(tasks.aclose)
        async for position, outcome, _ in tasks:
            items, error = await outcome
            if len(items):
                yield Chunk(items, position) if drops else Chunk(items, *position)
            if error is not None:
                raise wrap_for_loop(error)

    async def _tasks(self) -> AsyncGenerator[_Task, None]:
        ordinal = 0
        while await self._cursor.more() and (chunk := await self._cursor.pull(self._next_size())):
            count = len(chunk.items)
            nbytes = max(chunk.items.nbytes, count * self._result_bytes)
            yield _Task(chunk.position, self._scope.spawn(self._work(chunk.items, ordinal)), nbytes)
            ordinal += count

    def _next_size(self) -> int:
        """Quick work divides a chunk evenly, since a small remainder would not be worth a task."""
        available = self._cursor.available
        return self._size if self._runner.is_adaptive else -(-available // max(1, round(available / self._size)))

    async def _as_completed(self) -> AsyncGenerator[_Task, None]:
        finished: asyncio.Queue[_Task | None] = asyncio.Queue()
        room = asyncio.Semaphore(self._depth)

        async def feed() -> None:
            try:
                async for task in self._tasks():
                    task.outcome.add_done_callback(lambda _, task=task: finished.put_nowait(task))  # type: ignore[misc]
                    await room.acquire()
            except Exception:
                await drain()
                raise
            await drain()

        async def drain() -> None:
            for _ in range(self._depth):
                await room.acquire()
            finished.put_nowait(None)

        feeder = self._scope.spawn(feed())
        while task := await finished.get():
            room.release()
            yield task
        await feeder

    async def _work(self, items: Items, ordinal: int) -> Outcome:
        on_skip = self._on_skip
        if not on_skip:
            result = await self._run(items, ordinal)
            return Outcome(result.items, result.error)
        parts: list[Items] = []
        leaves_gaps = self._scope.settings.leaves_gaps
        # With one thread, this keeps elements in order when a task continues after a skipped error.
        async with self._slots:
            while len(items):
                count = _before_gap(items) if leaves_gaps else len(items)
                result = await self._run(items.slice(0, count), ordinal) if count else TaskResult(Objects([]), 0)
                parts.append(result.items)
                if result.error is not None:
                    try:
                        if not can_skip(result.error):
                            return Outcome(concat(parts), result.error)
                        on_skip(result.error)
                    except Exception as error:
                        return Outcome(concat(parts), error)
                elif count == len(items):
                    break
                if leaves_gaps:
                    parts.append(Objects([GAP]))
                items, ordinal = items.slice(result.consumed + 1, len(items)), ordinal + result.consumed + 1
        return Outcome(concat(parts))

    async def _run(self, items: Items, ordinal: int) -> TaskResult:
        result = await self._runner.run(self._scope, items, ordinal)
        if result.consumed:
            by_time = int(self._runner.task_seconds * result.consumed / max(result.seconds, 1e-6))
            # By the size of a result, not of an input: a filter that drops all of one task may keep all of the next.
            if len(result.items):
                self._result_bytes = result.items.nbytes // len(result.items)
            by_bytes = self._task_bytes // self._result_bytes if self._result_bytes else MAX_UNMEASURED_ELEMENTS
            self._size = max(1, min(by_time, by_bytes, MAX_GROWTH * self._size, MAX_CHUNK_ELEMENTS))
        return result


def _before_gap(items: Items) -> int:
    values = items.values if isinstance(items, Objects) else ()
    return next((index for index, value in enumerate(values) if value is GAP), len(items))
