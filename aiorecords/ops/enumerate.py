"""`enumerate`: each element with its number."""

from aiorecords.engine import Call, Position, Scope, Stage, Unary, operator
from aiorecords.engine.checkpoint.numbered_input import NumberedInput
from aiorecords.values.sparse import numbered


@operator
class Enumerate(Unary):
    name = "enumerate"
    keeps_length = True
    start: int

    def identity(self) -> Call:
        return Call.of(self.name, self.start)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        source = NumberedInput(self.source, scope, position)
        while chunk := await source.pull():
            first = self.start + source.ordinal - len(chunk.items)
            yield chunk._replace(items=numbered(chunk.items, first, list))
