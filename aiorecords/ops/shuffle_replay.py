"""Which inputs a resumed shuffle needs. It finds out by running the shuffle on their ordinals alone."""

import numpy as np

from aiorecords import hashing
from aiorecords._native import core
from aiorecords.engine import Scope
from aiorecords.engine.checkpoint.needed import ALL, MAX_SPAN, Needed
from aiorecords.engine.checkpoint.state import require
from aiorecords.ops.shuffle_slots import Slots
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items, Objects

BLOCK_ELEMENTS = 1 << 16


class Replay:
    """What to ask of the input, and a place for the needed outputs: its elements at the ordinals `evicted`."""

    def __init__(self, inputs: Needed = ALL, evicted: Indices = ALL.indices) -> None:
        self.inputs = inputs
        self._turns = np.argsort(evicted)
        self._ordinals = evicted[self._turns]
        self._slots = Slots()
        self._given = 0

    def keep_evicted(self, items: Items, first: int) -> None:
        """Keep those of the inputs from number `first` that are needed outputs."""
        low, high = np.searchsorted(self._ordinals, [first, first + len(items)])
        if low < high:
            self._slots.store(items.take(self._ordinals[low:high] - first), self._turns[low:high])

    def next_evicted(self, count: int) -> Items:
        self._given += count
        require(self._given <= len(self._turns), "shuffle")
        items = self._slots.read(np.arange(self._given - count, self._given)) if count else Objects([])
        if self._given == len(self._turns):
            self._slots = Slots()
        return items


def final_order(key: int, end: int, count: int) -> Indices:
    """The order in which `count` slots are drained, when the input ends at number `end`."""
    return hashing.permutation(hashing.digest(key, end), count)


async def plan_replay(
    scope: Scope, key: int, size: int, base: int, start: int, resume_at: int, needed: Needed
) -> Replay:
    """The replay from input number `start` that gives the `needed` outputs, if the input does not end among them."""
    if resume_at - start > MAX_SPAN or (not needed.stop and resume_at <= base + size):
        return Replay()
    if base < resume_at < base + size:
        # Only a drain has a state before the buffer is full.
        order = await scope.work(final_order, key, resume_at, resume_at - base)
        return Replay(Needed(np.sort(order[needed.rows(0, len(order))]), len(order)))
    first = max(resume_at, base + size)  # The input that evicts the first output.
    stop, evictors = first + needed.span, first + needed.indices
    held, evicted, step = np.full(size, -1), [], max(size, BLOCK_ELEMENTS)

    def advance(at: int) -> Indices:
        """Put a block of inputs in their slots, and return what the `evictors` among them evict."""
        slots = np.empty(min(step, stop - at), np.int64)
        rows = evictors[slice(*np.searchsorted(evictors, [at, at + len(slots)]))] - at
        before = held.copy() if len(rows) else held
        core.assign_slots(key, size, at, base, slots, held)
        if not len(rows):
            return rows
        previous, order = before[slots], np.argsort(slots, kind="stable")
        repeats = np.flatnonzero(np.diff(slots[order]) == 0)
        previous[order[repeats + 1]] = at + order[repeats]
        return previous[rows]

    for at in range(start, stop, step):
        evicted.append(await scope.work(advance, at, nbytes=8 * (stop - at)))
    outputs = np.concatenate(evicted)
    inputs = await scope.work(np.sort, np.append(outputs, held) if needed.span == needed.stop else outputs)
    require(not len(inputs) or inputs[0] >= start, "shuffle")
    return Replay(Needed(inputs - start, first - start + needed.stop), outputs)
