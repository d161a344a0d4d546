"""The operator that runs its input on Ray actors, a share each, and takes their elements in turn.

To the engine a share is a source like any other, whose chunks carry the marks of the actor's own pipeline. So the
order and the checkpoints are those of an interleave, and replacing a lost actor is resuming from the last chunk.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncGenerator, Callable
from typing import Any

import numpy as np
import ray

from aiorecords.adapters.plans import worker_share
from aiorecords.adapters.ray_actor import Reply, Request, ShareReader
from aiorecords.engine.base_exceptions import wrap_for_loop
from aiorecords.engine.chunk import Chunk, Mark, Position, Stage
from aiorecords.engine.driver import Delivery
from aiorecords.engine.plan import Length, Marked, Part, Plan, Unary, call, operator
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError, WorkerError
from aiorecords.ops.round_robin import Child, Reopening, RoundRobin
from aiorecords.values.items import Objects
from aiorecords.workers import failures
from aiorecords.workers.pickling import Codec

CHUNKS_AHEAD = 4
SLOW_START_SECONDS = 30
CLOSE_SECONDS = 5

log = logging.getLogger("aiorecords")


@operator
class Distribute(Unary, Marked):
    name = "distribute"
    num_workers: int
    max_restarts: int
    actor_options: dict[str, Any]

    def __post_init__(self) -> None:
        for plan in self.source.walk():
            if not plan.is_ordered:
                raise ArgumentError(
                    f"A lost actor could not be resumed, because the order of {plan.describe()} depends on timing. "
                    "Leave out ordered=False, or put that operator after distribute."
                )
        try:
            self.actor_class()
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"Ray does not take these actor_options: {error}") from None

    def actor_class(self) -> Any:
        # Ray's own restarts would bring an actor back without its position.
        options = {"scheduling_strategy": "SPREAD", **self.actor_options, "max_restarts": 0, "max_task_retries": 0}
        return ray.remote(**options)(ShareReader)

    def identity(self) -> str:
        return call(self.name, num_workers=self.num_workers)

    def length(self, may_read: bool) -> Length:
        shares = (worker_share(self.source, number, self.num_workers) for number in range(self.num_workers))
        lengths = [share.length(may_read) for share in shares]
        return None if None in lengths and math.inf not in lengths else sum(length or 0 for length in lengths)

    def commutes_with(self, part: Part) -> bool:
        return True

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        # Kept, so that actors stay from one turn of a repeat to the next.
        actors = scope.keeper.keep((self, "actors"), lambda owner: _Actors(owner, self))
        reopening = Reopening.of(mark)

        async def shares() -> AsyncGenerator[Child, None]:
            for number in range(self.num_workers):
                if position := reopening.position_of(number):
                    cursor = _Share(self, actors, number).open(scope, position, f"actor.{number}")
                    yield Child(number, cursor.read_ahead(CHUNKS_AHEAD), None)

        children = Ahead(scope, shares(), lambda _: 0, depth=self.num_workers, floor=self.num_workers)
        stage = RoundRobin(scope, children, self.num_workers, 1).chunks(mark)
        scope.on_close(stage.aclose)
        async for chunk in stage:
            yield chunk


class _Actors:
    """The actors of one `distribute`, which end with `owner`. Calls into Ray can block, so they have a thread."""

    def __init__(self, owner: Scope, plan: Distribute) -> None:
        self.codec = Codec()
        self._plan = plan
        self._seeds = owner.run.seeds
        self._thread = owner.thread_pool(1, "ray")
        self._start: Callable[[], Any] | None = None
        self._all: list[Any] = []
        self.idle: list[Any] = []
        owner.on_close(self._close)

    async def acquire(self) -> Any:
        return self.idle.pop() if self.idle else await self._in_ray(self._new_actor)

    async def ask(self, method: Any, *arguments: Any) -> Any:
        return await (await self._in_ray(lambda: method.remote(*arguments)))

    async def discard(self, actor: Any) -> None:
        await self._in_ray(lambda: ray.kill(actor))
        self._all.remove(actor)

    async def _in_ray(self, fn: Callable[[], Any]) -> Any:
        def guarded() -> Any:
            # Ray would start a cluster of its own, tied to the life of this thread.
            if not ray.is_initialized():
                raise WorkerError("distribute() needs a Ray cluster. Call ray.init() before iterating.")
            return fn()

        return await asyncio.wrap_future(self._thread.submit(guarded))

    def _new_actor(self) -> Any:
        if self._start is None:
            try:
                setup = self.codec.dump_setup((self._plan.source, self._seeds))
            except Exception as error:
                raise WorkerError(
                    f"The pipeline before distribute() cannot be sent to actors: {failures.summary(error)}. "
                    "Make locks, files and clients inside its functions."
                ) from error
            actor_class, stored = self._plan.actor_class(), ray.put(setup)
            self._start = lambda: actor_class.remote(stored)
        self._all.append(self._start())
        return self._all[-1]

    async def _close(self) -> None:
        async def close(actor: Any) -> None:
            # First by asking, so that its worker processes and its half-written cache files go too.
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                await asyncio.wait_for(self.ask(actor.close), CLOSE_SECONDS)
            await self.discard(actor)

        with contextlib.suppress(WorkerError):  # Ray has shut down, and its actors with it.
            await self._in_ray(lambda: None)  # An actor that is being started joins the list.
            await asyncio.gather(*map(close, self._all.copy()))


@operator
class _Share(Plan):
    name = "actors"
    advice = "Raise num_workers, or run the pipeline without distribute() to see which of its stages is slow."
    whole: Distribute
    actors: _Actors
    number: int

    async def stage(self, scope: Scope, position: Position) -> Stage:
        actors, losses = self.actors, 0
        held: list[Any] = []
        scope.on_close(lambda: actors.idle.extend(held))
        while True:
            held.append(actor := await actors.acquire())
            try:
                await self._open(scope, actor, position)
                while True:
                    reply: Reply = await actors.ask(actor.pull)
                    self._take_notes(scope, reply)
                    if reply.has_ended:
                        break
                    for elements, mark, skip, _ in await scope.work(self._load, reply):
                        position, losses = (mark, skip + len(elements)), 0
                        yield Chunk(Objects(elements), mark, skip)
                    del reply
            except ray.exceptions.RayTaskError as error:
                raise WorkerError(
                    f"Actor {self.number} of distribute() could not load the pipeline or send its elements: "
                    f"{failures.summary(error.cause)}. Every node needs the modules that the pipeline uses."
                ) from error
            except ray.exceptions.RayError as error:
                await actors.discard(held.pop())
                losses += 1
                self._report_loss(error, losses)
            else:
                break
        actors.idle.append(held.pop())
        if reply.error is not None:
            raise wrap_for_loop(failures.unpack(reply.error, actors.codec, WorkerError))

    async def _open(self, scope: Scope, actor: Any, position: Position) -> None:
        run, setting, under = scope.run, scope.setting, scope.path + "/"
        breaks = {path.removeprefix(scope.path): at for path, at in run.breaks.items() if path.startswith(under)}
        request = Request(
            self.number,
            self.whole.num_workers,
            position,
            breaks,
            setting.epoch,
            setting.fixed_seed,
            setting.on_skip is not None,
            run.budget.total_bytes,
            run.check_files,
        )
        opening = scope.spawn(self.actors.ask(actor.open, request))
        if not (await asyncio.wait([opening], timeout=SLOW_START_SECONDS))[0]:
            log.warning(
                "Actor %d of distribute() has not started after %d s. It waits until the cluster has room for it.",
                self.number,
                SLOW_START_SECONDS,
            )
        await opening

    def _take_notes(self, scope: Scope, reply: Reply) -> None:
        run = scope.run
        if reply.breaks:
            run.breaks = run.breaks | {scope.path + path: at for path, at in reply.breaks.items()}
        with run.meters.lock:
            run.meters.skips += reply.skips
        for packed in reply.ignored:
            if scope.setting.on_skip:
                scope.setting.on_skip(failures.unpack(packed, self.actors.codec, WorkerError))

    def _load(self, reply: Reply) -> list[Delivery]:
        # Copied, because Ray's arrays are read-only and hold a place in its object store.
        deliveries: list[Delivery] = self.actors.codec.load(reply.stream, list(map(np.array, reply.buffers)))
        return deliveries

    def _report_loss(self, error: Exception, losses: int) -> None:
        if losses > self.whole.max_restarts:
            raise WorkerError(
                f"Actor {self.number} of distribute() was lost {losses} times without giving an element, which is "
                f"more than max_restarts={self.whole.max_restarts}. A function may be crashing it, or using up its "
                "node's memory."
            ) from error
        log.warning("Lost actor %d (%s). Another goes on from its place.", self.number, type(error).__name__)
