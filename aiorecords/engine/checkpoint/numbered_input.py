"""The input of operators that count elements, such as `take` and `enumerate`."""

from typing import Any, NamedTuple

from aiorecords.engine.checkpoint.state import Position, State, require, restore
from aiorecords.engine.chunk import Chunk
from aiorecords.engine.plan import Plan
from aiorecords.engine.scope import Scope


class NumberedState(NamedTuple):
    input: State = None
    ordinal: int = 0
    """The number of the element at the input's state. It is negative if that lies among skipped elements."""


class NumberedInput:
    """Reads `source` and adds the count to its states.

    A position's skip and `scope.needed` go upstream, so nothing is made in vain, and the chunks may have holes.
    """

    def __init__(self, source: Plan, scope: Scope, position: Position, **settings: Any) -> None:
        state = restore(NumberedState, position.state, scope.metrics.name)
        self.ordinal = state.ordinal + position.skip
        require(self.ordinal >= 0, scope.metrics.name)
        self.cursor = source.open(scope, Position(state.input, position.skip), needed=scope.needed, **settings)

    async def pull(self, limit: int | None = None) -> Chunk | None:
        chunk = await self.cursor.pull(limit)
        if chunk is None:
            return None
        state = NumberedState(chunk.state, self.ordinal - chunk.skip)
        self.ordinal += len(chunk.items)
        return Chunk(chunk.items, state, chunk.skip)
