"""`shuffle`.

Input `n` evicts slot `hash(key, n) % size`. That choice ignores the data, so replaying the input from the oldest
element in the buffer rebuilds the buffer, and a checkpoint needs none of its elements.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from aiorecords import hashing
from aiorecords._native import arrays, core
from aiorecords.engine import Call, Chunk, Position, Scope, ShardSpec, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.buffered_input import BufferedInput, PositionLog
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.checkpoint.state import START, Count, require
from aiorecords.engine.chunk import elements_per_chunk
from aiorecords.ops.shuffle_slots import Slots, grown
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items, concat, measured

T = TypeVar("T")

SEARCHES_PER_BUFFER = 8
"""How often to look for the oldest element while one buffer's worth passes. A stale answer only replays more."""


class ShuffleState(NamedTuple):
    input: Position = START
    """At or before the oldest element in the buffer."""
    ordinal: Count = 0
    """The number of the input's element at that position."""
    resume_at: Count = 0
    """The number of the first element that had not been read."""
    base: Count = 0
    """The number of the element at which the buffer was last empty: 0, or a flush."""


@operator
class Shuffle(Unary, Stateful):
    name = "shuffle"
    state_type = ShuffleState
    keeps_length = True
    size: int
    random: RandomState
    reshuffles: bool

    @property
    def traits(self) -> Traits:
        advice = "Shuffle records before you parse or map them."
        epochs: Literal["reshuffled", "same"] = "reshuffled" if self.reshuffles else "same"
        # Sharding after it gives each rank other elements in every epoch, and before it would save no reading.
        return Traits(advice=advice, random=self.random, epochs=epochs, shard_after=True)

    def identity(self) -> Call:
        call = Call.of(self.name, self.size, seed=self.random.seed)
        return call if self.reshuffles else call.with_last("reshuffle_each_iteration=False")

    def commutes_with(self, shard: ShardSpec) -> bool:
        return True

    async def chunks(self, scope: Scope, state: ShuffleState) -> Stage:
        require(state.base <= state.ordinal, self.name)
        key = random_key(scope, self, scope.settings.epoch if self.reshuffles else 0)
        source = BufferedInput(scope, self.source, "shuffle", state.input, state.ordinal)
        buffer = _ShuffleBuffer(scope, source, self.size, key, state.base)
        while count := await source.replay(state.resume_at):
            await buffer.store(count)
        require(buffer.is_filled_since(state.ordinal), self.name)
        while True:
            count = await source.fill()
            if count and buffer.free_slots:
                await buffer.store(min(count, buffer.free_slots))
            elif count:
                state = buffer.state()
                yield Chunk(await buffer.exchange(count), state)
            else:
                state, done, step = buffer.state(), 0, 64
                order = await scope.work(buffer.final_order, nbytes=self.size)
                while done < len(order):
                    nbytes = step * buffer.element_bytes
                    items = await scope.work(buffer.slots.read, order[done : done + step], nbytes=nbytes)
                    yield Chunk(items, state, done)
                    done, step = done + step, elements_per_chunk(items)
                if not source.continue_after_flush():
                    return
                buffer = _ShuffleBuffer(scope, source, self.size, key, source.ordinal)


class _ShuffleBuffer:
    """The buffer as it fills from input number `base` on."""

    def __init__(self, scope: Scope, source: BufferedInput, size: int, key: int, base: int) -> None:
        self.slots = Slots()
        self.element_bytes = 0
        self._scope = scope
        self._source = source
        self._size = size
        self._key = key
        self._base = base
        self._positions = PositionLog()
        self._ordinals: Indices = np.empty(0, np.int64)
        self._oldest = source.ordinal
        self._next_search = 0

    @property
    def free_slots(self) -> int:
        return max(0, self._base + self._size - self._source.ordinal)

    def is_filled_since(self, ordinal: int) -> bool:
        """Whether every slot in use got its element from input `ordinal` or a later one."""
        used = self._size - self.free_slots
        return len(self._ordinals) >= used and bool((self._ordinals[:used] >= ordinal).all())

    async def store(self, count: int) -> None:
        await self._put(self.slots.store, count)

    async def exchange(self, count: int) -> Items:
        return await self._put(lambda items, slots: measured(self.slots.exchange(items, slots)), count)

    def state(self) -> ShuffleState:
        ordinal = self._source.ordinal
        self._positions.add(self._source.cursor.position, ordinal)
        return ShuffleState(*self._positions.back_to(self._oldest), ordinal, self._base)

    def final_order(self) -> Indices:
        return hashing.permutation(hashing.digest(self._key, self._source.ordinal), self._size - self.free_slots)

    async def _put(self, put: Callable[[Items, Indices], T], count: int) -> T:
        first = self._source.ordinal
        self._positions.add(self._source.cursor.position, first)
        parts = self._source.take_parts(count)
        nbytes = sum(part.nbytes for part in parts)
        self.element_bytes = nbytes // count
        return await self._scope.work(lambda: put(concat(parts), self._slots_for(first, count)), nbytes=nbytes)

    def _slots_for(self, first: int, count: int) -> Indices:
        """The slots of `count` inputs from number `first`. Each slot notes the number of its element."""
        slots = arrays.empty((count,), np.int64)
        self._ordinals = grown(self._ordinals, self._size - self.free_slots)
        core.assign_slots(self._key, self._size, first, self._base, slots, self._ordinals)
        if not self.free_slots and first + count >= self._next_search:
            self._oldest = int(self._ordinals[: self._size].min())
            self._next_search = first + count + self._size // SEARCHES_PER_BUFFER
        return slots
