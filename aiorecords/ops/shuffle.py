"""The shuffle buffer.

Input `n` pushes out slot `hash(key, n) % size`. That choice ignores the data, so replaying the input from the oldest
element in the buffer rebuilds the buffer, and a checkpoint needs none of its elements.
"""

import numpy as np

from aiorecords import hashing
from aiorecords.engine.chunk import START, Chunk, Mark, Stage, elements_per_chunk
from aiorecords.engine.draws import Draws
from aiorecords.engine.gathering import Gathering, Trail
from aiorecords.engine.plan import Length, Marked, Part, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.ops.slots import Slots, grown
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items

SEARCHES_PER_BUFFER = 8
"""How often to look for the oldest element while one buffer's worth passes. A stale answer only replays more."""


@operator
class Shuffle(Unary, Marked):
    name = "shuffle"
    advice = "Shuffle records before you parse or map them."
    size: int
    draws: Draws
    is_fixed: bool

    @property
    def randomness(self) -> Draws:
        return self.draws

    @property
    def reshuffles(self) -> bool:
        return not self.is_fixed

    def identity(self) -> str:
        text = call(self.name, self.size, seed=self.draws.seed)
        return text if self.reshuffles else f"{text[:-1]}, reshuffle_each_iteration=False)"

    def length(self, may_read: bool) -> Length:
        return self.source.length(may_read)

    def commutes_with(self, part: Part) -> bool:
        return True

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        position, ordinal, resume_at, base = mark or (START, 0, 0, 0)
        key = self.random_key(scope, self.draws, scope.setting.epoch if self.reshuffles else 0)
        source = Gathering(scope, self, position, ordinal)
        buffer = _Buffer(scope, source, self.size, key, base)
        while count := await source.replay(resume_at):
            await buffer.store(count)
        while True:
            count = await source.fill()
            if count and buffer.room:
                await buffer.store(min(count, buffer.room))
            elif count:
                mark = buffer.mark()
                yield Chunk(await buffer.exchange(count), mark)
            else:
                mark, order, done, step = buffer.mark(), await scope.work(buffer.final_order, nbytes=self.size), 0, 64
                while done < len(order):
                    items = await scope.work(buffer.slots.read, order[done : done + step], nbytes=step * buffer.weight)
                    yield Chunk(items, mark, done)
                    done, step = done + step, elements_per_chunk(items)
                if not source.cross():
                    return
                buffer = _Buffer(scope, source, self.size, key, source.ordinal)


class _Buffer:
    """The buffer as it fills from input number `base` on."""

    def __init__(self, scope: Scope, source: Gathering, size: int, key: int, base: int) -> None:
        self.slots = Slots()
        self.weight = 0
        """About how many bytes an element takes."""
        self._scope = scope
        self._source = source
        self._size = size
        self._key = key
        self._base = base
        self._trail = Trail()
        self._ordinals: Indices = np.empty(0, np.int64)
        self._oldest = source.ordinal
        self._next_search = 0

    @property
    def room(self) -> int:
        return max(0, self._base + self._size - self._source.ordinal)

    async def store(self, count: int) -> None:
        items, slots = self._take(count)
        await self._scope.work(self.slots.store, items, slots, nbytes=items.nbytes)

    async def exchange(self, count: int) -> Items:
        items, slots = self._take(count)
        return await self._scope.work(self.slots.exchange, items, slots, nbytes=items.nbytes)

    def mark(self) -> Mark:
        ordinal = self._source.ordinal
        self._trail.add(self._source.cursor.position, ordinal)
        if not self.room and ordinal >= self._next_search:
            self._oldest = int(self._ordinals[: self._size].min())
            self._next_search = ordinal + self._size // SEARCHES_PER_BUFFER
        return *self._trail.back_to(self._oldest), ordinal, self._base

    def final_order(self) -> Indices:
        return hashing.permutation(hashing.digest(self._key, self._source.ordinal), self._size - self.room)

    def _take(self, count: int) -> tuple[Items, Indices]:
        first, filling = self._source.ordinal, min(count, self.room)
        self._trail.add(self._source.cursor.position, first)
        slots = hashing.integers(self._key, first, count, self._size)
        slots[:filling] = np.arange(first - self._base, first - self._base + filling)
        items = self._source.take(count)
        self.weight = items.nbytes // count
        self._ordinals = grown(self._ordinals, self._size - self.room)
        self._ordinals[slots] = np.arange(first, first + count)
        return items, slots
