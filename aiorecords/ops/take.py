"""`take`: the first elements."""

from aiorecords.engine import Call, Length, Position, Scope, Stage, Traits, Unary, operator
from aiorecords.engine.checkpoint.numbered_input import NumberedInput
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import Eager, evaluated
from aiorecords.values.items import Items


@operator
class Take(Unary, Eager):
    name = "take"
    count: int

    @property
    def traits(self) -> Traits:
        return Traits(window=(0, self.count))

    def identity(self) -> Call:
        return Call.of(self.name, self.count)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read) if self.count else 0
        return None if length is None else min(length, self.count)

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        items = evaluated(self.source, metrics)
        return items and items.slice(0, min(self.count, len(items)))

    async def stage(self, scope: Scope, position: Position) -> Stage:
        source = NumberedInput(self.source, scope, position, wanted=min(self.count, scope.settings.wanted))
        while source.ordinal < self.count and (chunk := await source.pull(self.count - source.ordinal)):
            yield chunk
        await source.cursor.aclose()
