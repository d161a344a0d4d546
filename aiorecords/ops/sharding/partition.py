"""Giving each rank its part of a dataset."""

import numpy as np

from aiorecords.engine.checkpoint.seeds import SHARED_SEED
from aiorecords.engine.checkpoint.validation import check_counts
from aiorecords.engine.chunk import START, Chunk, Mark, Position, Stage
from aiorecords.engine.plan import Length, Marked, Part, Plan, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError
from aiorecords.ops.repeat import Repeat
from aiorecords.ops.shuffle import Shuffle


def partitioned(plan: Plan, part: Part) -> Plan:
    """`part` of `plan`, split as near to the source as its promises allow."""
    return Partition(_split_at_source(plan, part) or _deal_early(plan, part), part)


def _split_at_source(plan: Plan, part: Part) -> Plan | None:
    if not plan.commutes_with(part):
        return plan.split(part)
    inputs = tuple(filter(None, (_split_at_source(source, part) for source in plan.inputs)))
    return plan.with_inputs(inputs) if len(inputs) == len(plan.inputs) else None


def _deal_early(plan: Plan, part: Part) -> Plan:
    # Dealing after a shuffle gives each rank other elements in every epoch, and saves no reading if done before.
    # Dealing after a repeat leaves no rank empty, and no element out of every epoch.
    if plan.commutes_with(part) and not isinstance(plan, Shuffle | Repeat):
        return plan.with_inputs(tuple(_deal_early(source, part) for source in plan.inputs))
    return Deal(plan, part)


@operator
class Partition(Unary):
    """Stands where the user asked for a split. The split itself is somewhere upstream."""

    name = "partition"
    keeps_length = True
    which: Part

    @property
    def part(self) -> Part:
        return self.which

    def identity(self) -> None:
        return None

    def describe(self) -> str:
        return str(self.which)

    def commutes_with(self, part: Part) -> bool:
        return True

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.source.open(scope, position).rest()


@operator
class Deal(Unary, Marked):
    """Deals elements out in turn and keeps one hand. Every rank must see the same input in the same order."""

    name = "shard"
    which: Part

    def __post_init__(self) -> None:
        for plan in self.source.walk():
            if not plan.is_ordered and self.which.world_size > 1:
                raise ArgumentError(
                    f"Ranks would overlap, because the order of {plan.describe()} differs from process to process. "
                    "Split before it, or leave out ordered=False."
                )

    @property
    def part(self) -> Part:
        return self.which

    def identity(self) -> str:
        return call(self.name, self.which.world_size, self.which.rank, even=self.which.even)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        return self.which.length_of(length) if isinstance(length, int) else length

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        position, ordinal = mark or (START, 0)
        check_counts(self.name, ordinal)
        rank, world_size, even, _ = self.which
        changes = {"fixed_seed": SHARED_SEED} if world_size > 1 else {}
        cursor = self.source.open(scope, position, "", **changes)
        # With `even`, only whole rounds are dealt, so no rank learns too late that the last one is short.
        step = world_size if even else 1
        while (available := await cursor.fill(step)) >= step:
            count = available - available % step
            mark = cursor.position, ordinal
            items = cursor.take(count).take(np.arange((rank - ordinal) % world_size, count, world_size))
            ordinal += count
            if len(items):
                yield Chunk(await scope.work(items.compact, nbytes=items.nbytes), mark)
        cursor.raise_error()
        if available and even == "pad":
            mark = cursor.position, ordinal
            yield Chunk(cursor.take(available).take(np.array([rank % available])), mark)
