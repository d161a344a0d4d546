"""The order of `interleave` and of the readers' `cycle_length`, which is tf.data's, for many elements at a time.

`cycle_length` slots take turns to give `block_length` elements. An input that turns out to be empty at its turn frees
its slot and passes the turn on, and the next input takes the slot when the turn comes round again.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from aiorecords.engine import Chunk, Position, Scope, Stage
from aiorecords.engine.checkpoint.state import START, Count, State, UnboundedCount, require
from aiorecords.engine.chunk import CHUNK_BYTES, elements_per_chunk
from aiorecords.engine.cursor import Cursor
from aiorecords.engine.prefetcher import Prefetcher
from aiorecords.values.items import Items, concat, interleave_items, measured

BYTES_PER_SLOT = 64 << 10
"""Each slot costs a few microseconds a chunk, so a long cycle makes larger chunks."""

COPY_SPEEDUP = 8
"""How much faster bytes are copied than parsed."""

LONG_CYCLE = 64
PATIENCE_SECONDS = 100e-6
"""For each slot of a long cycle."""

MAX_JOINING = 16
"""How many inputs may join within one chunk, if the cycle is shorter. Each adds to its state."""


class Input(NamedTuple):
    number: int
    cursor: Cursor
    origin: Any
    """What the operator needs to open this input and the later ones again. It goes into the state."""


class OpenInput(NamedTuple):
    number: Count
    state: State
    skip: UnboundedCount


class RoundRobinState(NamedTuple):
    origin: Any = None
    """The `Input.origin` of the oldest open input."""
    next_number: Count = 0
    """The first input that has not had a slot."""
    turn: Count = 0
    taken: Count = 0
    """How many elements the slot whose turn it is has given of its block."""
    slots: Sequence[OpenInput | None] = ()
    joining: Sequence[OpenInput] = ()
    """Inputs that get a slot within the chunk. Their states are kept because they hold the versions of files."""

    @property
    def open_inputs(self) -> list[OpenInput]:
        return list(filter(None, [*self.slots, *self.joining]))

    def positions(self) -> Callable[[int], Position | None]:
        """A function from an input's number to the position to open it at, or to None if it has ended."""
        saved = {number: Position(state, skip) for number, state, skip in self.open_inputs}
        return lambda number: saved.get(number, START if number >= self.next_number else None)


class _Rounds(NamedTuple):
    """The cursors at `indices` each give `block_length` elements in turn, `times` over."""

    indices: list[int]
    block_length: int
    times: int


def _merged(parts: list[Items], order: list[_Rounds]) -> Items:
    if all(len(rounds.indices) == 1 for rounds in order) and order == sorted(order, key=lambda rounds: rounds.indices):
        return measured(concat(parts))
    turns = np.concatenate([np.tile(np.repeat(indices, block), times) for indices, block, times in order])
    return measured(interleave_items(parts, turns))


class RoundRobin:
    """`inputs` must give the inputs that `RoundRobinState.positions` has a position for, in order."""

    def __init__(self, scope: Scope, inputs: Prefetcher[Input], cycle_length: int, block_length: int) -> None:
        self._scope = scope
        self._inputs = inputs
        self._block_length = block_length
        self._chunk_bytes = max(CHUNK_BYTES, cycle_length * BYTES_PER_SLOT)
        self._slots: list[Input | None] = [None] * cycle_length
        self._turn = self._taken = self._next_number = 0
        self._has_more_inputs = True
        # The chunk being planned: how many elements each cursor gives, each cursor's index, and the order of turns.
        self._counts: Counter[Cursor] = Counter()
        self._indices: dict[Cursor, int] = {}
        self._order: list[_Rounds] = []
        self._room = 0
        self._patience = 0.0
        self._joining: list[Input] = []
        self._ended: list[Cursor] = []

    async def chunks(self, state: RoundRobinState) -> Stage:
        await self._reopen(state)
        while True:
            progress, slots = (self._next_number, self._turn, self._taken), self._slots.copy()
            await self._plan()
            if not self._indices:
                return
            state = self._state(progress, slots)
            parts = [part for cursor in self._indices for part in cursor.take_parts(self._counts[cursor])]
            order, nbytes = self._order, sum(part.reorder_bytes for part in parts) // COPY_SPEEDUP
            self._counts, self._indices, self._order, self._joining = Counter(), {}, [], []
            while self._ended:
                self._ended.pop().scope.close_soon()
            if len(parts) > 1:
                parts = [await self._scope.work(_merged, parts, order, nbytes=nbytes)]
            yield Chunk(parts.pop(), state)

    async def _reopen(self, state: RoundRobinState) -> None:
        name = self._scope.metrics.name
        require(state.turn < len(self._slots) and state.taken < self._block_length, name)
        require(len(state.slots) <= len(self._slots), name)
        self._next_number, self._turn, self._taken = state.next_number, state.turn, state.taken
        for _, index in sorted((slot.number, index) for index, slot in enumerate(state.slots) if slot):
            self._slots[index] = await anext(self._inputs, None)
            require(self._slots[index] is not None, name)

    def _state(self, progress: tuple[int, int, int], slots: list[Input | None]) -> RoundRobinState:
        """The state at the start of the planned chunk, when the slots were `slots`."""
        oldest = min(filter(None, [*slots, *self._joining[:1]]), key=lambda source: source.number)
        open_ones = [source and OpenInput(source.number, *source.cursor.position) for source in slots]
        joining = [OpenInput(source.number, *source.cursor.position) for source in self._joining]
        return RoundRobinState(oldest.origin, *progress, open_ones, [source for source in joining if source.state])

    async def _plan(self) -> None:
        """Plan the next chunk, until it is full or would have to wait. Only an empty chunk waits, or raises."""
        steps, width = 0, len(self._slots)
        self._patience = width * PATIENCE_SECONDS if width >= LONG_CYCLE else 0
        while not self._indices or self._room > 0:
            source = self._slots[self._turn]
            if source is None:
                if not await self._fill_slot():
                    return
            elif source.cursor.available > self._counts[source.cursor]:
                if width >= LONG_CYCLE and not steps % width:
                    await self._top_up(source.cursor)
                if steps % width or not self._plan_rounds():
                    self._plan_block(source.cursor)
                steps += 1
            elif not source.cursor.has_ended:
                if not self._indices:
                    await source.cursor.fill()
                elif not await self._fill_soon(source.cursor):
                    return
            elif self._indices and source.cursor.error is not None:
                return
            else:
                source.cursor.raise_error()
                self._end_input(source.cursor)

    async def _top_up(self, first: Cursor) -> None:
        """Give another chunk to the inputs that are nearly used up, so that whole rounds can be planned."""
        room = self._room if self._indices else elements_per_chunk(first.head, self._chunk_bytes)
        least = max(self._block_length, room // len(self._slots) + 1)
        for source in filter(None, self._slots):
            if (cursor := source.cursor).available - self._counts[cursor] < least:
                await self._fill_soon(cursor)

    async def _fill_soon(self, cursor: Cursor) -> bool:
        """Whether `cursor` gave another chunk or ended, with no wait or a short one."""
        if not cursor.is_ready:
            return await self._wait_briefly(lambda: cursor.fill(cursor.available + 1))
        await cursor.fill(cursor.available + 1)
        return True

    async def _wait_briefly(self, wait: Callable[[], Awaitable[object]]) -> bool:
        """A chunk costs something for each slot, so in a long cycle a short wait is cheaper than ending it early."""
        if self._patience <= 0:
            return False
        started = perf_counter()
        try:
            async with asyncio.timeout(self._patience):
                await wait()
        except TimeoutError:
            self._patience = 0
            return False
        self._patience -= perf_counter() - started
        return True

    async def _fill_slot(self) -> bool:
        """Give the empty slot an input, or pass the turn on. False if planning must stop here."""
        if not self._has_more_inputs:
            self._next_turn()
            return any(self._slots)
        if self._indices and not self._inputs.is_ready:
            await self._wait_briefly(self._inputs.until_ready)
        if self._indices and (not self._inputs.has_entry or len(self._joining) >= max(MAX_JOINING, len(self._slots))):
            return False
        if source := await anext(self._inputs, None):
            self._slots[self._turn], self._next_number = source, source.number + 1
            self._joining.append(source)
        else:
            self._has_more_inputs = False
        return True

    def _end_input(self, cursor: Cursor) -> None:
        if cursor in self._indices:
            self._ended.append(cursor)
        else:
            cursor.scope.close_soon()
        self._slots[self._turn] = None
        self._next_turn()

    def _next_turn(self) -> None:
        self._turn, self._taken = (self._turn + 1) % len(self._slots), 0

    def _allot(self, cursor: Cursor, count: int) -> int:
        if not self._indices:
            self._room = elements_per_chunk(cursor.head, self._chunk_bytes)
        self._counts[cursor] += count
        self._room -= count
        return self._indices.setdefault(cursor, len(self._indices))

    def _plan_block(self, cursor: Cursor) -> None:
        count = min(cursor.available - self._counts[cursor], self._block_length - self._taken)
        if not self._order or self._order[-1][1:] != (count, 1):
            self._order.append(_Rounds([], count, 1))
        self._order[-1].indices.append(self._allot(cursor, count))
        self._taken += count
        if self._taken == self._block_length:
            self._next_turn()

    def _plan_rounds(self) -> bool:
        """Plan as many whole rounds as every input has the elements for, if that is any."""
        if self._taken or (self._has_more_inputs and not all(self._slots)):
            return False
        cursors = [source.cursor for source in self._slots[self._turn :] + self._slots[: self._turn] if source]
        rounds = min(cursor.available - self._counts[cursor] for cursor in cursors) // self._block_length
        if not rounds:
            return False
        self._allot(cursors[0], 0)
        if len(cursors) > 1:
            rounds = min(rounds, self._room // (len(cursors) * self._block_length) + 1)
        indices = [self._allot(cursor, rounds * self._block_length) for cursor in cursors]
        self._order.append(_Rounds(indices, self._block_length, rounds))
        return True


def interleaved(
    scope: Scope,
    inputs: Prefetcher[Input],
    cycle_length: int,
    block_length: int,
    state: RoundRobinState,
    *,
    ordered: bool,
) -> Stage:
    """The elements of `inputs`, in round-robin order or else as they are ready."""
    if ordered:
        stage = RoundRobin(scope, inputs, cycle_length, block_length).chunks(state)
    else:
        stage = _as_completed(scope, inputs, cycle_length)
    scope.on_close(stage.aclose)
    return stage


async def _as_completed(scope: Scope, inputs: Prefetcher[Input], width: int) -> Stage:
    """The chunks of up to `width` inputs at a time, in whatever order they are ready."""
    ready: asyncio.Queue[asyncio.Task[None] | Chunk] = asyncio.Queue()
    room = asyncio.Semaphore(2)
    turn = asyncio.Lock()

    async def serve() -> None:
        while True:
            async with turn:
                source = await anext(inputs, None)
            if source is None:
                return
            while chunk := await source.cursor.pull():
                await room.acquire()
                ready.put_nowait(chunk)
            await source.cursor.aclose()

    for _ in range(width):
        scope.spawn(serve()).add_done_callback(ready.put_nowait)
    while width:
        entry = await ready.get()
        if isinstance(entry, Chunk):
            room.release()
            yield Chunk(entry.items, None)
        else:
            width -= 1
            entry.result()
