"""`enumerate`: each element with its number."""

from aiorecords.calls import Call
from aiorecords.engine.checkpoint.state import Position
from aiorecords.engine.chunk import Stage
from aiorecords.engine.numbering import NumberedInput
from aiorecords.engine.plan import Unary, operator
from aiorecords.engine.scope import Scope
from aiorecords.values.items import Objects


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
            yield chunk._replace(items=Objects(list(enumerate(chunk.items.tolist(), first))))
