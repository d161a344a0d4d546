"""`take_while`: the elements before the first that fails a predicate."""

from collections.abc import Callable
from typing import Any

from aiorecords.engine import Chunk, Plan, Position, Scope, Stage, Stateful, Unary, operator
from aiorecords.ops.execution.elementwise import function_call
from aiorecords.ops.map import Map
from aiorecords.values.items import Objects
from aiorecords.versioning import known_as


def take_while(source: Plan, predicate: Callable[[Any], Any]) -> Plan:
    with_verdict = known_as("take_while", lambda element: (bool(predicate(element)), element), predicate)
    return TakeWhile(Map(source, with_verdict, function_call("take_while", predicate)))


@operator
class TakeWhile(Unary, Stateful):
    """Its input is pairs of the predicate's result and an element."""

    name = "take_while"
    state_type = Position

    async def chunks(self, scope: Scope, state: Position) -> Stage:
        cursor = self.source.open(scope, state)
        while chunk := await cursor.pull():
            pairs = chunk.items.tolist()
            stop = next((index for index, (verdict, _) in enumerate(pairs) if not verdict), len(pairs))
            if stop:
                yield Chunk(Objects([element for _, element in pairs[:stop]]), chunk.position)
            if stop < len(pairs):
                break
        await cursor.aclose()
