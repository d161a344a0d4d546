"""Running one-to-one work on only the elements that a resume needs."""

from collections import deque
from typing import Any

import numpy as np

from aiorecords.engine import Chunk, Plan, Position, Scope, Stage, operator
from aiorecords.engine.checkpoint.state import START
from aiorecords.engine.cursor import Cursor
from aiorecords.engine.metrics import StageMetrics
from aiorecords.engine.scope import SkipHandler
from aiorecords.ops.execution.sizing import Runner
from aiorecords.ops.execution.tasks import run_in_tasks
from aiorecords.values.composite import Indices
from aiorecords.values.sparse import holes, spread


def run_on_needed(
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
    """As `run_in_tasks`, with holes for what `scope.needed` leaves out. Work that may drop elements must see all."""
    if not scope.needed.stop or drops or on_skip:
        return run_in_tasks(scope, source, position, runner, drops=drops, ordered=ordered, on_skip=on_skip, **settings)
    cursor = source.open(scope, position, needed=scope.needed, **settings)
    return _with_holes(scope, cursor, runner, in_runs=bool(settings.get("parser")))


async def _with_holes(scope: Scope, cursor: Cursor, runner: Runner, *, in_runs: bool) -> Stage:
    needed, read = scope.needed, 0
    # The position, needed rows and length of each input chunk whose results have not been given.
    pending: deque[tuple[Position, Indices, int]] = deque()

    async def picked() -> Stage:
        nonlocal read
        while read < needed.last_stop and (chunk := await cursor.pull(needed.last_stop - read)):
            items, rows = chunk.items, needed.rows(read, len(chunk.items))
            read += len(items)
            pending.append((chunk.position, rows, len(items)))
            if len(rows) and in_runs:
                # Batches that a reader has partly parsed can be sliced, but not joined.
                for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                    yield Chunk(items.slice(int(run[0]), int(run[-1]) + 1), None)
            elif len(rows):
                yield Chunk(await scope.work(items.take, rows, nbytes=items.nbytes), None)

    results = _uncounted(scope, run_in_tasks(scope, _Opened(_uncounted(scope, picked())), START, runner))
    while await results.fill() or (pending and not len(pending[0][1])):
        (state, skip), rows, size = pending.popleft()
        count = min(len(rows), results.available)
        if count < len(rows):
            cut = int(rows[count])
            pending.appendleft((Position(state, skip + cut), rows[count:] - cut, size - cut))
            size = cut
        yield Chunk(spread(results.take(count), rows[:count], size), state, skip)
    results.raise_error()
    while read < needed.stop and await cursor.more():
        chunk = await cursor.pull(int(min(cursor.available, needed.stop - read)))
        assert chunk
        read += len(chunk.items)
        yield chunk._replace(items=holes(len(chunk.items)))
    async for chunk in run_in_tasks(scope, _Opened(cursor), cursor.position, runner):
        yield chunk


def _uncounted(scope: Scope, stage: Stage) -> Cursor:
    """A cursor within one operator, which `stats()` does not show."""
    return Cursor(scope.child(StageMetrics(scope.metrics.name)), stage, START)


@operator
class _Opened(Plan):
    """Stands for an input that is already open."""

    name = "opened"
    cursor: Cursor

    def open(self, *_: Any, **__: Any) -> Cursor:
        return self.cursor

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.cursor.rest()
