"""`prefetch`: a buffer of ready elements."""

from aiorecords.engine import Call, Position, Scope, Stage, Traits, operator
from aiorecords.engine.prefetcher import Prefetcher
from aiorecords.ops.sharding.countable import Countable

AUTOMATIC_CHUNKS = 16


@operator
class Prefetch(Countable):
    name = "prefetch"
    traits = Traits(forwards_gaps=True, forwards_parser=True)
    count: int | None

    def identity(self) -> None:
        return None

    def describe(self) -> Call:
        return Call.of(self.name, self.count)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        chunks = self.source.open(scope, position, needed=scope.needed).rest()
        if self.count is None:
            ready = Prefetcher(scope, chunks, lambda chunk: chunk.items.nbytes, depth=AUTOMATIC_CHUNKS)
        else:
            # The user sized this buffer, so it lies outside the budget.
            least = max(1, self.count)
            ready = Prefetcher(
                scope, chunks, lambda _: 0, depth=self.count, min_depth=least, count=lambda c: len(c.items)
            )
        async for chunk in ready:
            yield chunk
