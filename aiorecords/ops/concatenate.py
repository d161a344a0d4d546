"""`concatenate`: several inputs, one after another."""

from typing import NamedTuple

from aiorecords.engine import Chunk, Length, Nary, Plan, Position, Scope, ShardSpec, Stage, Stateful, operator
from aiorecords.engine.checkpoint.state import START, Count, require
from aiorecords.engine.plan import total_length


def concatenate(first: Plan, second: Plan) -> Plan:
    """A chain of calls makes one operator, so that its state does not nest."""
    return Concatenate((*(first.inputs if isinstance(first, Concatenate) else [first]), second))


class ConcatenateState(NamedTuple):
    number: Count = 0
    input: Position = START


@operator
class Concatenate(Nary, Stateful):
    name = "concatenate"
    state_type = ConcatenateState

    def length(self, may_read: bool) -> Length:
        return total_length(self.sources, may_read)

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even

    async def chunks(self, scope: Scope, state: ConcatenateState) -> Stage:
        require(state.number < len(self.sources), self.name)
        needed = scope.needed
        for number in range(state.number, len(self.sources)):
            position = state.input if number == state.number else START
            cursor = self.sources[number].open(scope, position, str(number), needed=needed)
            while chunk := await cursor.pull():
                needed = needed.after(len(chunk.items))
                yield Chunk(chunk.items, ConcatenateState(number, chunk.position))
            await cursor.aclose()
