"""Operators that need each element's number."""

from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_skip
from aiorecords.engine.chunk import Chunk, Position, Stage
from aiorecords.engine.plan import Part, Plan, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.values.items import Objects


class NumberedInput:
    """Reads `source` and adds the count to its marks. What a position skips is still skipped upstream, unmade."""

    def __init__(self, source: Plan, scope: Scope, position: Position) -> None:
        mark, skip = position
        inner, ordinal = mark or (None, 0)
        self.ordinal: int = ordinal + skip
        check_skip(scope.meter.name, self.ordinal)
        self._cursor = source.open(scope, (inner, skip))

    async def pull(self, limit: int | None = None) -> Chunk | None:
        chunk = await self._cursor.pull(limit)
        if chunk is None:
            return None
        mark = chunk.mark, self.ordinal - chunk.skip
        self.ordinal += len(chunk.items)
        return Chunk(chunk.items, mark, chunk.skip)

    async def aclose(self) -> None:
        await self._cursor.aclose()


@operator
class Enumerate(Unary):
    name = "enumerate"
    keeps_length = True
    start: int

    def identity(self) -> str:
        return call(self.name, self.start)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        cursor = NumberedInput(self.source, scope, position)
        while chunk := await cursor.pull():
            first = self.start + cursor.ordinal - len(chunk.items)
            yield chunk._replace(items=Objects(list(enumerate(chunk.items.tolist(), first))))


@operator
class Seeded(Unary):
    """Gives `(key, ordinal, element)`, from which the map after it makes that element's generator."""

    name = "random"
    keeps_length = True
    draws: Draws

    @property
    def randomness(self) -> Draws:
        return self.draws

    def identity(self) -> str:
        return call(self.name, seed=self.draws.seed)

    def commutes_with(self, part: Part) -> bool:
        return True

    async def stage(self, scope: Scope, position: Position) -> Stage:
        key = self.random_key(scope, self.draws, scope.setting.epoch)
        cursor = NumberedInput(self.source, scope, position)
        while chunk := await cursor.pull():
            numbered = enumerate(chunk.items.tolist(), cursor.ordinal - len(chunk.items))
            yield chunk._replace(items=Objects([(key, ordinal, element) for ordinal, element in numbered]))
