"""`random_map`: a map whose function gets a generator that is seeded for its element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aiorecords.engine import Call, Plan, Position, Scope, Stage, Traits, operator
from aiorecords.engine.checkpoint.numbered_input import NumberedInput, NumberedState
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.checkpoint.state import restore
from aiorecords.ops.execution.elementwise import function_call
from aiorecords.ops.execution.options import Execution
from aiorecords.ops.execution.runners import is_tiny
from aiorecords.ops.map import Map
from aiorecords.ops.sharding.countable import Countable
from aiorecords.ops.sharding.epoch_lengths import EpochLengths
from aiorecords.values.items import Items
from aiorecords.values.sparse import numbered
from aiorecords.versioning import known_as


def random_map(source: Plan, fn: Callable[..., Any], seed: int | None, execution: Execution) -> Plan:
    def with_generator(entry: tuple[int, int, Any]) -> Any:
        key, ordinal, element = entry
        return fn(element, np.random.Generator(np.random.PCG64([key, ordinal])))

    seeded = Seeded(source, RandomState(seed))
    return Map(seeded, known_as("random_map", with_generator, fn), function_call("random_map", fn), execution)


def _entries(items: Items, key: int, first: int) -> Items:
    return numbered(items, first, lambda pairs: [(key, ordinal, element) for ordinal, element in pairs])


@operator
class Seeded(Countable):
    """Gives `(key, ordinal, element)`, from which the map after it makes that element's generator."""

    name = "random_map"
    random: RandomState

    @property
    def traits(self) -> Traits:
        return Traits(stage_name="random", random=self.random, epochs="random")

    def identity(self) -> Call:
        return Call.of("random", seed=self.random.seed)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        key = random_key(scope, self, scope.settings.epoch)
        source = NumberedInput(self.source, scope, position)
        while chunk := await source.pull():
            arguments = chunk.items, key, source.ordinal - len(chunk.items)
            entries = _entries(*arguments) if is_tiny(chunk.items) else await scope.work(_entries, *arguments)
            yield chunk._replace(items=entries)

    def input_position(self, position: Position) -> Position:
        return Position(restore(NumberedState, position.state, self.name).input, position.skip)

    def position_at(self, count: int, input_at: Callable[[int], Position], epochs: EpochLengths) -> Position:
        state, skip = input_at(count)
        return Position(NumberedState(state, count - skip), skip)
