"""`skip`: all but the first elements. The count goes upstream in the position, so maps do not run on them."""

from typing import NamedTuple

from aiorecords.engine import Call, Chunk, Length, Plan, Position, Scope, Stage, Traits, Unary, operator
from aiorecords.engine.checkpoint.state import State, restore
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import Eager, evaluated
from aiorecords.values.items import Items


class SkipState(NamedTuple):
    """Wraps the input's state, which may be None, to tell a resumed iteration from a new one."""

    input: State = None


@operator
class Skip(Unary, Eager):
    name = "skip"
    count: int

    @property
    def traits(self) -> Traits:
        return Traits(window=(self.count, None))

    def identity(self) -> Call:
        return Call.of(self.name, self.count)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        return None if length is None else max(0, length - self.count)

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        items = evaluated(self.source, metrics)
        return items and items.slice(min(self.count, len(items)), len(items))

    async def stage(self, scope: Scope, position: Position) -> Stage:
        state = restore(SkipState, position.state, self.name)
        skip = position.skip + (self.count if position.state is None else 0)
        cursor = self.source.open(scope, Position(state.input, skip), needed=scope.needed)
        while chunk := await cursor.pull():
            yield Chunk(chunk.items, SkipState(chunk.state), chunk.skip)


def reshuffles(plan: Plan) -> bool:
    """Whether each epoch has another order, so that a `take`/`skip` split would leak. A repeat or cache hides that."""
    return bool(plan.find(lambda t: t.epochs == "reshuffled", lambda t: t.epochs == "frozen" or t.repeats is not None))
