"""tf.data's interleave order, worked out for many elements at a time.

`cycle_length` slots take turns to give `block_length` elements. A child that turns out to be empty at its turn frees
its slot and passes the turn on, and the next child takes the slot when the turn comes round again.
"""

import asyncio
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from aiorecords.engine.checkpoint.validation import check_counts, check_skip, misfit
from aiorecords.engine.chunk import CHUNK_BYTES, START, Chunk, Mark, Position, Stage, elements_per_chunk
from aiorecords.engine.cursor import Cursor
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.values.items import Items, concat, interleave_items

BYTES_PER_SLOT = 64 << 10
"""Each slot costs a few microseconds a chunk, so a long cycle makes larger chunks."""

MAX_JOINING = 16
"""How many children may join within one chunk, if the cycle is shorter. Each adds to its mark."""


class Child(NamedTuple):
    number: int
    cursor: Cursor
    anchor: Any
    """What the maker of the children needs in order to make this one and the later ones again. It goes into marks."""


class Reopening(NamedTuple):
    """The children that a mark needs: those below `next_number` that are in `positions`, and all the later ones."""

    anchor: Any
    positions: dict[int, Position]
    next_number: int

    @classmethod
    def of(cls, mark: Mark) -> "Reopening":
        anchor, next_number, _, _, slots, joining = mark or (None, 0, 0, 0, (), ())
        positions = {number: (at, skip) for number, at, skip in filter(None, [*slots, *joining])}
        check_counts("interleave", next_number, *positions)
        for _, skip in positions.values():
            check_skip("interleave", skip)
        return cls(anchor, positions, next_number)

    def position_of(self, number: int) -> Position | None:
        return self.positions.get(number, START if number >= self.next_number else None)


class _Rounds(NamedTuple):
    """The cursors at `places` each give `block_length` elements in turn, `times` over."""

    places: list[int]
    block_length: int
    times: int


def _woven(parts: list[Items], order: list[_Rounds]) -> Items:
    if all(len(rounds.places) == 1 for rounds in order) and order == sorted(order, key=lambda rounds: rounds.places):
        return concat(parts)
    return interleave_items(
        parts, np.concatenate([np.tile(np.repeat(places, block), times) for places, block, times in order])
    )


class RoundRobin:
    """`children` must give those that `Reopening.of(mark)` names, in order."""

    def __init__(self, scope: Scope, children: Ahead[Child], cycle_length: int, block_length: int) -> None:
        self._scope = scope
        self._children = children
        self._block_length = block_length
        self._chunk_bytes = max(CHUNK_BYTES, cycle_length * BYTES_PER_SLOT)
        self._slots: list[Child | None] = [None] * cycle_length
        self._turn = self._taken = self._next_number = 0
        self._has_more_children = True
        # The chunk being planned: how many elements each cursor gives, and the cursors' places in that tally, in order.
        self._counts: Counter[Cursor] = Counter()
        self._places: dict[Cursor, int] = {}
        self._order: list[_Rounds] = []
        self._room = 0
        self._joining: list[Child] = []
        self._ended: list[Cursor] = []

    async def chunks(self, mark: Mark) -> Stage:
        if mark:
            await self._reopen(mark)
        while True:
            standing, slots = (self._next_number, self._turn, self._taken), self._slots.copy()
            await self._plan()
            if not self._places:
                return
            mark = self._mark(standing, slots)
            parts = [cursor.take(self._counts[cursor]) for cursor in self._places]
            order = self._order
            self._counts, self._places, self._order, self._joining = Counter(), {}, [], []
            while self._ended:
                self._scope.spawn(self._ended.pop().aclose())
            yield Chunk(_woven(parts, order), mark)

    async def _reopen(self, mark: Mark) -> None:
        _, self._next_number, self._turn, self._taken, slots, _ = mark
        check_counts(self._scope.meter.name, self._turn, below=len(self._slots))
        check_counts(self._scope.meter.name, self._taken, below=self._block_length)
        for _, index in sorted((slot[0], index) for index, slot in enumerate(slots) if slot):
            self._slots[index] = await anext(self._children, None)
            if self._slots[index] is None:
                raise misfit(self._scope.meter.name)

    def _mark(self, standing: tuple[int, int, int], slots: list[Child | None]) -> Mark:
        """The start of the planned chunk. Children that join within it are listed too: their marks name their files."""
        oldest = min(filter(None, [*slots, *self._joining[:1]]), key=lambda child: child.number)
        open_ones = [child and (child.number, *child.cursor.position) for child in slots]
        joining = [(child.number, *child.cursor.position) for child in self._joining if child.cursor.position[0]]
        return oldest.anchor, *standing, open_ones, joining

    async def _plan(self) -> None:
        """Go on while there is room and nothing has to be waited for. Only an empty chunk waits, or raises."""
        steps = 0
        while not self._places or self._room > 0:
            child = self._slots[self._turn]
            if child is None:
                if not await self._fill_slot():
                    return
            elif child.cursor.available > self._counts[child.cursor]:
                if steps % len(self._slots) or not self._plan_rounds():
                    self._plan_block(child.cursor)
                steps += 1
            elif self._places and (child.cursor.error is not None or not child.cursor.is_ready):
                return
            elif not child.cursor.has_ended:
                await child.cursor.fill(child.cursor.available + 1)
            else:
                child.cursor.raise_error()
                self._end_child(child.cursor)

    async def _fill_slot(self) -> bool:
        """Give the empty slot a child, or pass the turn on. False if planning must stop here."""
        if not self._has_more_children:
            self._pass_turn()
            return any(self._slots)
        if self._places and (not self._children.has_entry or len(self._joining) >= max(MAX_JOINING, len(self._slots))):
            return False
        if child := await anext(self._children, None):
            self._slots[self._turn], self._next_number = child, child.number + 1
            self._joining.append(child)
        else:
            self._has_more_children = False
        return True

    def _end_child(self, cursor: Cursor) -> None:
        if cursor in self._places:
            self._ended.append(cursor)
        else:
            self._scope.spawn(cursor.aclose())
        self._slots[self._turn] = None
        self._pass_turn()

    def _pass_turn(self) -> None:
        self._turn, self._taken = (self._turn + 1) % len(self._slots), 0

    def _place(self, cursor: Cursor, count: int) -> int:
        if not self._places:
            self._room = elements_per_chunk(cursor.head, self._chunk_bytes)
        self._counts[cursor] += count
        self._room -= count
        return self._places.setdefault(cursor, len(self._places))

    def _plan_block(self, cursor: Cursor) -> None:
        count = min(cursor.available - self._counts[cursor], self._block_length - self._taken)
        self._order.append(_Rounds([self._place(cursor, count)], count, 1))
        self._taken += count
        if self._taken == self._block_length:
            self._pass_turn()

    def _plan_rounds(self) -> bool:
        """Plan as many whole rounds as every child has the elements for, if that is any."""
        if self._taken or (self._has_more_children and not all(self._slots)):
            return False
        cursors = [child.cursor for child in self._slots[self._turn :] + self._slots[: self._turn] if child]
        rounds = min(cursor.available - self._counts[cursor] for cursor in cursors) // self._block_length
        if not rounds:
            return False
        self._place(cursors[0], 0)
        if len(cursors) > 1:
            rounds = min(rounds, self._room // (len(cursors) * self._block_length) + 1)
        places = [self._place(cursor, rounds * self._block_length) for cursor in cursors]
        self._order.append(_Rounds(places, self._block_length, rounds))
        return True


def interleaved(
    scope: Scope, children: Ahead[Child], cycle_length: int, block_length: int, mark: Mark, *, ordered: bool
) -> Stage:
    """The children's elements, in turn or else as they come. The stage closes with `scope`."""
    if ordered:
        stage = RoundRobin(scope, children, cycle_length, block_length).chunks(mark)
    else:
        stage = _first_come(scope, children, cycle_length)
    scope.on_close(stage.aclose)
    return stage


async def _first_come(scope: Scope, children: Ahead[Child], width: int) -> Stage:
    """The chunks of up to `width` children at a time, in whatever order they are ready."""
    ready: asyncio.Queue[asyncio.Task[None] | Chunk] = asyncio.Queue()
    room = asyncio.Semaphore(2)
    turn = asyncio.Lock()

    async def serve() -> None:
        while True:
            async with turn:
                child = await anext(children, None)
            if child is None:
                return
            while chunk := await child.cursor.pull():
                await room.acquire()
                ready.put_nowait(chunk)
            await child.cursor.aclose()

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
