"""Operators that read several datasets side by side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_counts
from aiorecords.engine.chunk import GAP, MAX_CHUNK_ELEMENTS, START, Chunk, Mark, Stage
from aiorecords.engine.plan import Length, Marked, Nary, Part, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.values import nested
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Columns, Items, Objects, interleave_items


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
        has_gaps = scope.setting.on_skip is not None
        cursors = [
            source.open(scope, at, str(index), leaves_gaps=has_gaps).read_ahead() for index, (source, at) in inputs
        ]
        while True:
            for cursor in cursors:
                if not await cursor.more():
                    return
            mark = [cursor.position for cursor in cursors]
            count = min(cursor.available for cursor in cursors)
            parts = [cursor.take(count) for cursor in cursors]
            if has_gaps:
                parts = _without_gaps(parts)
            if len(parts[0]):
                yield Chunk(self._zipped(parts, len(parts[0])), mark)

    def _zipped(self, parts: Sequence[Items], count: int) -> Items:
        columns = [part for part in parts if isinstance(part, Columns)]
        if len(columns) == len(parts) and len({part.plain for part in columns}) == 1:
            arrays = nested.map_leaves(lambda index: columns[index].arrays, self.shape)
            return Columns(arrays, count, plain=columns[0].plain)
        return Objects(list(nested.transpose(self.shape, lambda index: parts[index].tolist(), count)))


def _without_gaps(parts: list[Items]) -> list[Items]:
    gaps = [row for part in parts if isinstance(part, Objects) for row, value in enumerate(part.values) if value is GAP]
    return [part.take(np.delete(np.arange(len(part)), gaps)) for part in parts] if gaps else parts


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
        check_counts(self.name, ordinal)
        check_counts(self.name, *(index for index, _ in positions), below=len(self.sources))
        key = self.random_key(scope, self.draws, scope.setting.epoch)
        live = {index: self.sources[index].open(scope, at, str(index)).read_ahead() for index, at in positions}
        count = 0
        while live:
            cursors = list(live.values())
            for cursor in cursors:
                if not cursor.available and cursor.is_ready:
                    await cursor.fill()
            choices = self._choices(key, ordinal, min(MAX_CHUNK_ELEMENTS, 4 * count + 256), list(live))
            count = _first_shortfall(choices, np.array([cursor.available for cursor in cursors]))
            if count:
                mark = ordinal, [(index, cursor.position) for index, cursor in live.items()]
                counts = np.bincount(choices[:count], minlength=len(cursors)).tolist()
                parts = [cursor.take(n) for cursor, n in zip(cursors, counts, strict=True)]
                ordinal += count
                yield Chunk(
                    await scope.work(interleave_items, parts, choices[:count], nbytes=sum(p.nbytes for p in parts)),
                    mark,
                )
            if count < len(choices) and not await cursors[choices[count]].more():
                if self.stops_on_empty:
                    return
                await live.pop(list(live)[choices[count]]).aclose()

    def _choices(self, key: int, ordinal: int, count: int, indices: list[int]) -> Indices:
        bounds = np.cumsum([self.weights[index] for index in indices])
        spots: Array = hashing.fractions(key, ordinal, count) * bounds[-1]
        return np.searchsorted(bounds[:-1], spots, side="right")


def _first_shortfall(choices: Indices, available: Indices) -> int:
    """How many of `choices` can be served before one asks an input for more than it has at hand."""
    counts = np.bincount(choices, minlength=len(available))
    firsts_over = (np.cumsum(counts) - counts + available)[counts > available]
    return int(np.argsort(choices, kind="stable")[firsts_over].min(initial=len(choices)))
