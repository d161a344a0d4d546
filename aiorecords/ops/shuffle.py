"""`shuffle`.

Input `n` evicts slot `hash(key, n) % size`. That choice ignores the data, so replaying the input from the oldest
element in the buffer rebuilds the buffer, and a checkpoint needs none of its elements. It also tells in advance which
inputs will stay, so only those are asked for; see shuffle_replay.py.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.engine import Call, Chunk, Plan, Position, Scope, ShardSpec, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.buffered_input import BufferedInput, PositionLog, can_reopen, flushes_after
from aiorecords.engine.checkpoint.needed import ALL, MAX_SPAN, Needed
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.checkpoint.state import START, Count, require
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS, elements_per_chunk
from aiorecords.ops.shuffle_replay import Replay, final_order, plan_replay
from aiorecords.ops.shuffle_slots import Slots, grown
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Items, concat, measured
from aiorecords.values.sparse import SparseItems, alike, as_sparse, holes, pick_from, spread

T = TypeVar("T")

SEARCHES_PER_BUFFER = 8
"""How often to look for the oldest element while one buffer's worth passes. A stale answer only replays more."""

MAX_GUESSED_SIZE = 1 << 18
"""A larger buffer that is still empty may never fill, so its evictions are not worked out in advance."""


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
        used = min(self.size, state.resume_at - state.base)
        require(state.base <= state.ordinal <= state.resume_at - max(0, used), self.name)
        key = random_key(scope, self, scope.settings.epoch if self.reshuffles else 0)
        needed = scope.needed if self._can_forward(scope, state) else ALL
        replay = await plan_replay(scope, key, self.size, state.base, state.ordinal, state.resume_at, needed)
        source = BufferedInput(scope, self.source, "shuffle", state.input, state.ordinal, replay.inputs)
        buffer = _ShuffleBuffer(scope, source, self.size, key, state.base, replay)
        scope.count_rereads(state.resume_at - state.ordinal)
        while count := await source.replay(state.resume_at):
            await buffer.store(count)
        require(buffer.is_filled_since(state.ordinal), self.name)
        while True:
            if needed.stop:
                await source.cursor.more()  # An earlier run got further, so a flush here would repeat elements.
            count = await source.fill()
            if count and buffer.free_slots:
                await buffer.store(min(count, buffer.free_slots))
            elif count and needed.stop:
                state, count = buffer.state(), int(min(count, needed.stop))
                await buffer.store(count)
                rows, needed = needed.rows(0, count), needed.after(count)
                yield Chunk(spread(await scope.work(replay.next_evicted, len(rows)), rows, count), state)
            elif count:
                state = buffer.state()
                if buffer.may_have_holes:
                    await buffer.fill_holes(self.source, state, np.arange(self.size))
                yield Chunk(await buffer.exchange(count), state)
            else:
                async for chunk in self._drained(scope, buffer, needed):
                    yield chunk
                if not source.continue_after_flush():
                    return
                buffer = _ShuffleBuffer(scope, source, self.size, key, source.ordinal, Replay())

    def _can_forward(self, scope: Scope, state: ShuffleState) -> bool:
        """Whether to ask the input for only what `scope.needed` needs. That may take a second reading of it."""
        if not scope.needed.stop or state.resume_at - state.ordinal + scope.needed.span > MAX_SPAN:
            return False
        if state.resume_at == state.base and self.size > MAX_GUESSED_SIZE:
            return False
        return not flushes_after(scope, "shuffle", state.ordinal) and can_reopen(self.source)

    async def _drained(self, scope: Scope, buffer: "_ShuffleBuffer", needed: Needed) -> Stage:
        state, done, step = buffer.state(), 0, 64
        order = await scope.work(buffer.final_order, nbytes=self.size)
        if buffer.may_have_holes:
            await buffer.fill_holes(self.source, state, order[needed.rows(0, len(order))])
        while done < len(order):
            count, items = min(step, len(order) - done), None
            if len(rows := needed.rows(done, count)):
                items = await scope.work(buffer.slots.read, order[done + rows], nbytes=step * buffer.element_bytes)
            yield Chunk(spread(items, rows, count) if items else holes(count), state, done)
            done, step = done + count, elements_per_chunk(items) if items else min(2 * step, MAX_CHUNK_ELEMENTS)


class _ShuffleBuffer:
    """The buffer as it fills from input number `base` on."""

    def __init__(self, scope: Scope, source: BufferedInput, size: int, key: int, base: int, replay: Replay) -> None:
        self.slots = Slots()
        self.element_bytes = 0
        self.may_have_holes = False
        self._scope = scope
        self._source = source
        self._size = size
        self._key = key
        self._base = base
        self._replay = replay
        self._positions = PositionLog()
        self._ordinals: Indices = np.empty(0, np.int64)
        self._is_hole: Array = np.empty(0, bool)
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
        await self._put(partial(self._store, self._source.ordinal), count)

    async def fill_holes(self, plan: Plan, state: ShuffleState, slots: Indices) -> None:
        """Read again what `slots` lack. The replay presumes more input, so an end can leave holes that are needed."""
        slots = slots[self._is_hole[slots]]
        self.may_have_holes, self._is_hole = False, np.empty(0, bool)
        if not len(slots):
            return
        slots = slots[np.argsort(self._ordinals[slots])]
        needed = Needed(self._ordinals[slots] - state.ordinal, math.inf)
        source = BufferedInput(self._scope, plan, "shuffle", state.input, state.ordinal, needed)
        while count := await source.replay(state.ordinal + needed.last_stop):
            rows, parts = needed.rows(source.ordinal - state.ordinal, count), source.take_parts(count)
            if len(rows):
                items = await self._scope.work(pick_from, parts, rows)
                await self._scope.work(self.slots.store, items, slots[: len(rows)])
                slots = slots[len(rows) :]
        await source.cursor.aclose()

    async def exchange(self, count: int) -> Items:
        return await self._put(lambda items, slots: measured(self.slots.exchange(items, slots)), count)

    def state(self) -> ShuffleState:
        ordinal = self._source.ordinal
        self._positions.add(self._source.cursor.position, ordinal)
        return ShuffleState(*self._positions.back_to(self._oldest), ordinal, self._base)

    def final_order(self) -> Indices:
        return final_order(self._key, self._source.ordinal, self._size - self.free_slots)

    def _store(self, first: int, items: Items, slots: Indices) -> None:
        self._replay.keep_evicted(items, first)
        self.may_have_holes |= isinstance(items, SparseItems)
        if not self.may_have_holes:
            return self.slots.store(items, slots)
        sparse = as_sparse(items)
        stays = self._ordinals[slots] == first + np.arange(len(slots))
        self._is_hole = grown(self._is_hole, len(self._ordinals))
        self._is_hole[slots] = True
        self._is_hole[slots[sparse.rows[stays[sparse.rows]]]] = False
        if len(sparse.rows):
            self.slots.store(sparse.present, slots[sparse.rows])

    async def _put(self, put: Callable[[Items, Indices], T], count: int) -> T:
        first = self._source.ordinal
        self._positions.add(self._source.cursor.position, first)
        parts = self._source.take_parts(count)
        nbytes = sum(part.nbytes for part in parts)
        self.element_bytes = nbytes // count or self.element_bytes
        return await self._scope.work(lambda: put(concat(alike(parts)), self._slots_for(first, count)), nbytes=nbytes)

    def _slots_for(self, first: int, count: int) -> Indices:
        """The slots of `count` inputs from number `first`. Each slot notes the number of its element."""
        slots = arrays.empty((count,), np.int64)
        self._ordinals = grown(self._ordinals, self._size - self.free_slots)
        core.assign_slots(self._key, self._size, first, self._base, slots, self._ordinals)
        if not self.free_slots and first + count >= self._next_search:
            self._oldest = int(self._ordinals[: self._size].min())
            self._next_search = first + count + self._size // SEARCHES_PER_BUFFER
        return slots
