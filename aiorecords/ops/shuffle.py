"""The shuffle buffer.

Input `n` pushes out slot `hash(key, n) % size`. That choice ignores the data, so replaying the input from the oldest
element in the buffer rebuilds the buffer, and a checkpoint needs none of its elements.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from aiorecords import hashing
from aiorecords._native import arrays, core
from aiorecords.engine.checkpoint.flushes import Gathering, Trail
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_counts, misfit
from aiorecords.engine.chunk import START, Chunk, Mark, Stage, elements_per_chunk
from aiorecords.engine.plan import Marked, Part, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.ops.shuffle_buffer import Slots, grown
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items

T = TypeVar("T")

SEARCHES_PER_BUFFER = 8
"""How often to look for the oldest element while one buffer's worth passes. A stale answer only replays more."""


@operator
class Shuffle(Unary, Marked):
    name = "shuffle"
    keeps_length = True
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

    def commutes_with(self, part: Part) -> bool:
        return True

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        position, ordinal, resume_at, base = mark or (START, 0, 0, 0)
        check_counts(self.name, base, ordinal - base)
        key = self.random_key(scope, self.draws, scope.setting.epoch if self.reshuffles else 0)
        source = Gathering(scope, self, position, ordinal)
        buffer = _Buffer(scope, source, self.size, key, base)
        while count := await source.replay(resume_at):
            await buffer.store(count)
        if not buffer.is_filled_since(ordinal):
            raise misfit(self.name)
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

    def is_filled_since(self, ordinal: int) -> bool:
        """Whether every slot in use got its element from input `ordinal` or a later one."""
        used = self._size - self.room
        return len(self._ordinals) >= used and bool((self._ordinals[:used] >= ordinal).all())

    async def store(self, count: int) -> None:
        await self._put(self.slots.store, count)

    async def exchange(self, count: int) -> Items:
        return await self._put(self.slots.exchange, count)

    def mark(self) -> Mark:
        ordinal = self._source.ordinal
        self._trail.add(self._source.cursor.position, ordinal)
        return *self._trail.back_to(self._oldest), ordinal, self._base

    def final_order(self) -> Indices:
        return hashing.permutation(hashing.digest(self._key, self._source.ordinal), self._size - self.room)

    async def _put(self, put: Callable[[Items, Indices], T], count: int) -> T:
        first = self._source.ordinal
        self._trail.add(self._source.cursor.position, first)
        items = self._source.take(count)
        self.weight = items.nbytes // count
        return await self._scope.work(lambda: put(items, self._slots_for(first, count)), nbytes=items.nbytes)

    def _slots_for(self, first: int, count: int) -> Indices:
        """The slots of `count` inputs from number `first`. Each slot notes the number of its element."""
        slots = arrays.empty((count,), np.int64)
        self._ordinals = grown(self._ordinals, self._size - self.room)
        core.assign_slots(self._key, self._size, first, self._base, slots, self._ordinals)
        if not self.room and first + count >= self._next_search:
            self._oldest = int(self._ordinals[: self._size].min())
            self._next_search = first + count + self._size // SEARCHES_PER_BUFFER
        return slots
