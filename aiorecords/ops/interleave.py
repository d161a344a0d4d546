"""Reading the datasets that a user's function makes, several at a time."""

from collections.abc import AsyncGenerator

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_counts, input_ended
from aiorecords.engine.chunk import START, Mark, Stage
from aiorecords.engine.plan import Marked, Plan, Unary, call, operator
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError
from aiorecords.ops.round_robin import Child, Reopening, interleaved

MIN_CHILDREN_AHEAD = 4


@operator
class Interleave(Unary, Marked):
    """Its input's elements are plans. A resumed pass makes them again, from the oldest one that was open."""

    name = "interleave"
    advice = "Each inner dataset has a fixed cost, so make fewer and longer ones, or use unbatch."
    cycle_length: int
    block_length: int
    ordered: bool
    draws: Draws
    """For whatever is random in the children, which do not exist until the pass runs."""

    @property
    def randomness(self) -> Draws:
        return self.draws

    @property
    def is_ordered(self) -> bool:
        return self.ordered

    def identity(self) -> str:
        return call(self.name, cycle_length=self.cycle_length, block_length=self.block_length)

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        depth = max(MIN_CHILDREN_AHEAD, self.cycle_length)
        children = Ahead(scope, self._children(scope, Reopening.of(mark)), lambda _: 0, depth=depth, floor=depth)
        async for chunk in interleaved(
            scope, children, self.cycle_length, self.block_length, mark, ordered=self.ordered
        ):
            yield chunk

    async def _children(self, scope: Scope, reopening: Reopening) -> AsyncGenerator[Child, None]:
        position, number = reopening.anchor or (START, 0)
        check_counts(self.name, number)
        plans = self.source.open(scope, position)
        while chunk := await plans.pull(1):
            if at := reopening.position_of(number):
                plan: Plan = chunk.items.tolist()[0]
                if self.ordered and not all(inner.is_ordered for inner in plan.walk()):
                    raise ArgumentError("An inner dataset has ordered=False. Pass that to interleave as well.")
                cursor = plan.open(
                    scope, at, f"inner.{number}", fixed_seed=hashing.digest(scope.seed(self.draws), number)
                )
                cursor.scope.keeper = cursor.scope
                yield Child(number, cursor.read_ahead(), (chunk.position, number))
            number += 1
        if number < reopening.next_number:
            raise input_ended()
