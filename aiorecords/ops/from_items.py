"""`from_items`: the values of a list. Its position is just a count, so resuming costs nothing."""

from typing import Any

from aiorecords.engine import Call, Chunk, Length, Position, Scope, Stage, operator
from aiorecords.engine.chunk import elements_per_chunk
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import MAX_EAGER_BYTES, MAX_EAGER_ELEMENTS, Eager
from aiorecords.values import nested
from aiorecords.values.items import Items, Objects


@operator
class FromItems(Eager):
    name = "from_items"
    values: list[Any]

    def identity(self) -> Call:
        return Call(self.name, (f"{len(self.values)} items",))

    def length(self, may_read: bool) -> Length:
        return len(self.values)

    async def data(self, scope: Scope) -> object:
        return self.values

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        if len(self.values) > MAX_EAGER_ELEMENTS or (nbytes := Objects(self.values).nbytes) > MAX_EAGER_BYTES:
            return None
        return Objects(nested.deep_copy(self.values), nbytes)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        size = elements_per_chunk(Objects(self.values))
        for start in range(position.skip, len(self.values), size):
            items = Objects(self.values[start : start + size])
            yield Chunk(Objects(await scope.work(nested.deep_copy, items.values, nbytes=items.nbytes)), None, start)
