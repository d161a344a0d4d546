"""Operators that read several datasets side by side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiorecords import hashing
from aiorecords.engine.chunk import START, Chunk, Mark, Stage
from aiorecords.engine.draws import Draws
from aiorecords.engine.plan import Length, Marked, Nary, Part, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.values import nested
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Columns, Items, Objects, weave


@operator
class Zip(Nary, Marked):
    name = "zip"
    shape: Any
    """A nested value with each input's index in the place of its elements."""

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source in self.sources]
        return None if None in lengths else min(length or 0 for length in lengths)

    async def data(self, scope: Scope) -> object:
        return self.shape

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        inputs = enumerate(zip(self.sources, mark or [START] * len(self.sources), strict=True))
        cursors = [source.open(scope, position, str(index)).read_ahead() for index, (source, position) in inputs]
        while True:
            for cursor in cursors:
                if not await cursor.more():
                    return
            mark = [cursor.position for cursor in cursors]
            count = min(cursor.available for cursor in cursors)
            yield Chunk(self._zipped([cursor.take(count) for cursor in cursors], count), mark)

    def _zipped(self, parts: Sequence[Items], count: int) -> Items:
        columns = [part for part in parts if isinstance(part, Columns)]
        if len(columns) == len(parts) and len({part.plain for part in columns}) == 1:
            arrays = nested.map_leaves(lambda index: columns[index].arrays, self.shape)
            return Columns(arrays, count, plain=columns[0].plain)
        return Objects(list(nested.transpose(self.shape, lambda index: parts[index].tolist(), count)))


@operator
class Mix(Nary, Marked):
    """Element `n` comes from the input that draw `n` picks. If that one has ended, the others share its weight."""

    name = "mix"
    weights: tuple[float, ...]
    draws: Draws
    stops_on_empty: bool

    @property
    def randomness(self) -> Draws:
        return self.draws

    def identity(self) -> str:
        return call(self.name, self.weights, seed=self.draws.seed, stop_on_empty_dataset=self.stops_on_empty)

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source, weight in zip(self.sources, self.weights, strict=True) if weight]
        if self.stops_on_empty:
            return math.inf if set(lengths) == {math.inf} else None
        return None if None in lengths else sum(length or 0 for length in lengths)

    def commutes_with(self, part: Part) -> bool:
        return not part.even and not self.stops_on_empty

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        ordinal, positions = mark or (0, [(index, START) for index, weight in enumerate(self.weights) if weight])
        key = self.random_key(scope, self.draws, scope.setting.epoch)
        live = {index: self.sources[index].open(scope, at, str(index)).read_ahead() for index, at in positions}
        while live:
            cursors = list(live.values())
            choices = self._choices(key, ordinal, sum(cursor.available for cursor in cursors) + 1, list(live))
            # There is one more choice than elements at hand, so some input runs short.
            shortfalls = [np.flatnonzero(choices == n)[cursor.available :][:1] for n, cursor in enumerate(cursors)]
            count = int(np.concatenate(shortfalls).min())
            if count:
                mark = ordinal, [(index, cursor.position) for index, cursor in live.items()]
                counts = np.bincount(choices[:count], minlength=len(cursors)).tolist()
                parts = [cursor.take(n) for cursor, n in zip(cursors, counts, strict=True)]
                ordinal += count
                yield Chunk(await scope.work(weave, parts, choices[:count], nbytes=sum(p.nbytes for p in parts)), mark)
            if not await cursors[choices[count]].more():
                if self.stops_on_empty:
                    return
                await live.pop(list(live)[choices[count]]).aclose()

    def _choices(self, key: int, ordinal: int, count: int, indices: list[int]) -> Indices:
        bounds = np.cumsum([self.weights[index] for index in indices])
        spots: Array = hashing.fractions(key, ordinal, count) * bounds[-1]
        return np.searchsorted(bounds[:-1], spots, side="right")
