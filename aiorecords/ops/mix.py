"""`mix`. Element `n` comes from the input that random number `n` picks, among those that have not ended."""

import math
from typing import NamedTuple

import numpy as np

from aiorecords import hashing
from aiorecords.engine import Call, Chunk, Length, Nary, Position, Scope, ShardSpec, Stage, Stateful, Traits, operator
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.checkpoint.state import START, Count, require
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Objects, interleave_items

CHOICE_BYTES = 256
"""Choosing an element's input takes about as long as copying this much."""

_NOTHING = Objects([], 0)


class MixState(NamedTuple):
    ordinal: Count = 0
    inputs: list[tuple[Count, Position]] | None = None
    """The number and position of each input that has not ended. None stands for all that have a weight."""


@operator
class Mix(Nary, Stateful):
    name = "mix"
    state_type = MixState
    weights: tuple[float, ...]
    random: RandomState
    stops_on_empty: bool

    @property
    def traits(self) -> Traits:
        return Traits(random=self.random, epochs="random")

    def identity(self) -> Call:
        return Call.of(self.name, self.weights, seed=self.random.seed, stop_on_empty_dataset=self.stops_on_empty)

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source, weight in zip(self.sources, self.weights, strict=True) if weight]
        if self.stops_on_empty:
            return math.inf if set(lengths) == {math.inf} else None
        # Unknown even beside an endless input: where `partition` shards, and so stored checkpoints, can depend on it.
        return None if None in lengths else sum(length or 0 for length in lengths)

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even and not self.stops_on_empty

    async def chunks(self, scope: Scope, state: MixState) -> Stage:
        ordinal, inputs = state
        if inputs is None:
            inputs = [(number, START) for number, weight in enumerate(self.weights) if weight]
        require(all(number < len(self.sources) for number, _ in inputs), self.name)
        key = random_key(scope, self, scope.settings.epoch)
        live = {number: self.sources[number].open(scope, at, str(number)).prefetch() for number, at in inputs}
        count = 0
        while live:
            cursors = list(live.values())
            for cursor in cursors:
                if not cursor.available and cursor.is_ready:
                    await cursor.fill()
            wanted = min(MAX_CHUNK_ELEMENTS, 4 * count + 256)
            available = {number: cursor.available for number, cursor in live.items()}
            choices, count = await scope.work(
                self._choose, key, ordinal, wanted, available, nbytes=wanted * CHOICE_BYTES
            )
            if count:
                state = MixState(ordinal, [(number, cursor.position) for number, cursor in live.items()])
                counts = np.bincount(choices[:count], minlength=len(cursors)).tolist()
                parts = [cursor.take(n) if n else _NOTHING for cursor, n in zip(cursors, counts, strict=True)]
                ordinal, nbytes = ordinal + count, sum(part.nbytes for part in parts)
                yield Chunk(await scope.work(interleave_items, parts, choices[:count], nbytes=nbytes), state)
            if count < len(choices) and not await cursors[choices[count]].more():
                if self.stops_on_empty:
                    return
                await live.pop(list(live)[choices[count]]).aclose()

    def _choose(self, key: int, ordinal: int, count: int, available: dict[int, int]) -> tuple[Indices, int]:
        """The index in `available` of the input of each of `count` elements from `ordinal`, and how many are there."""
        bounds = np.cumsum([self.weights[number] for number in available])
        points: Array = hashing.fractions(key, ordinal, count) * bounds[-1]
        choices = np.searchsorted(bounds[:-1], points, side="right")
        return choices, _first_shortfall(choices, np.array(list(available.values())))


def _first_shortfall(choices: Indices, available: Indices) -> int:
    """How many of `choices` can be served before one asks an input for more than it has available."""
    counts = np.bincount(choices, minlength=len(available))
    firsts_over = (np.cumsum(counts) - counts + available)[counts > available]
    return int(np.argsort(choices, kind="stable")[firsts_over].min(initial=len(choices)))
