"""Applying a user's function, or one of our decoders, to each element."""

from collections.abc import Callable
from typing import Any

from aiorecords.engine.chunk import START, Position, Stage
from aiorecords.engine.cursor import skipping
from aiorecords.engine.plan import Length, Part, Plan, Unary, keywords, operator
from aiorecords.engine.scope import Scope
from aiorecords.formats.protocols import Decoder
from aiorecords.ops.execution.runners import Execution
from aiorecords.ops.execution.tasks import Done, Paced, Runner
from aiorecords.values.items import Items
from aiorecords.workers.steps import Step


def paced_stage(
    scope: Scope,
    source: Plan,
    position: Position,
    runner: Runner,
    *,
    drops: bool = False,
    ordered: bool = True,
    on_skip: Callable[[BaseException], None] | None = None,
) -> Stage:
    """The stage of an operator whose work is `runner`'s."""
    on_skip = on_skip or scope.setting.on_skip
    if not drops and (not on_skip or scope.setting.leaves_gaps):
        return Paced(scope, source.open(scope, position), runner, on_skip=on_skip).chunks(ordered=ordered)
    mark, skip = position
    stage = Paced(scope, source.open(scope, mark or START), runner, drops=True, on_skip=on_skip).chunks(ordered=ordered)
    scope.on_close(stage.aclose)
    return skipping(stage, skip)


@operator
class Map(Unary):
    """A map or a filter."""

    name = "map"
    step: Step
    execution: Execution = Execution()

    @property
    def is_ordered(self) -> bool:
        return self.execution.ordered

    @property
    def can_leave_gaps(self) -> bool:
        return not self.step.is_filter

    @property
    def label(self) -> str:
        return " + ".join(plan.step.label for plan in self._fused())

    @property
    def advice(self) -> str:  # type: ignore[override]
        if self.execution.concurrency:
            return "Raise concurrency=."
        if self.execution.workers:
            return "Raise workers= if there are idle cores, make the function cheaper, or cache() after it."
        return "Pass workers= (or threads=, if the function lets go of the GIL), or map whole batches."

    def identity(self) -> str:
        return "filter()" if self.step.is_filter else "map()"

    def describe(self) -> str:
        run = self.execution
        widths = keywords(workers=run.workers or None, threads=run.threads or None, concurrency=run.concurrency or None)
        return ", ".join([self.step.label[:-1], *widths, *([] if run.ordered else ["ordered=False"])]) + ")"

    def functions(self) -> tuple[Callable[..., Any], ...]:
        return tuple(filter(None, (self.step.fn, self.execution.initializer)))

    def length(self, may_read: bool) -> Length:
        return None if self.step.is_filter else self.source.length(may_read)

    def commutes_with(self, part: Part) -> bool:
        return not (self.step.is_filter and part.even)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        plans = [self] if scope.setting.on_skip else self._fused()
        steps = [plan.step for plan in plans]
        # Kept, so that threads and workers stay from one epoch to the next.
        runner = scope.keeper.keep((self, len(steps)), lambda owner: self.execution.runner(owner, steps))
        drops = any(step.is_filter for step in steps)
        stage = paced_stage(scope, plans[0].source, position, runner, drops=drops, ordered=self.is_ordered)
        scope.on_close(stage.aclose)
        async for chunk in stage:
            yield chunk

    def _fused(self) -> list["Map"]:
        """This and the maps before it that can share its trip.

        Each step that drops elements nests the marks once. With at most one in a run, marks are the same however the
        steps are fused, so a checkpoint resumes with any worker counts.
        """
        plans = [self]
        while isinstance(source := plans[0].source, Map) and source.execution == self.execution:
            if self.execution.concurrency or sum(plan.step.is_filter for plan in [source, *plans]) > 1:
                break
            plans.insert(0, source)
        return plans


@operator
class Decode(Unary):
    name = "decode"
    keeps_length = True
    advice = "Batch before you parse, ask only for the features that you use, or cache() after parsing."
    decoder: Decoder

    @property
    def can_leave_gaps(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return str(self.decoder.identity()).partition("(")[0]

    def identity(self) -> str:
        return str(self.decoder.identity())

    def commutes_with(self, part: Part) -> bool:
        return True

    def stage(self, scope: Scope, position: Position) -> Stage:
        return paced_stage(scope, self.source, position, _Decoding(self.decoder, scope.run.cpu.size))


class _Decoding(Runner):
    is_paced = False
    is_sized_by_user = False

    def __init__(self, decoder: Decoder, width: int) -> None:
        self.width = width
        self._decoder = decoder

    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        decoded, error = await scope.work(self._decoder.decode, items, nbytes=items.nbytes)
        return Done(decoded, len(decoded), error, 0.0)
