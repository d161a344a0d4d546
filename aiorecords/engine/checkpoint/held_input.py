"""The input of operators that hold any elements for any time, such as the buckets' or a packer's.

Their state lists the ordinals of the held elements, and has a position for each cluster of them. A resume seeks to each
and asks for those elements alone, so its cost follows what was held and not how long ago that was read.
"""

import math
import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import numpy as np

from aiorecords.engine.checkpoint.buffered_input import BufferedInput, can_reopen
from aiorecords.engine.checkpoint.format import VERSION_2_TAG
from aiorecords.engine.checkpoint.needed import Needed
from aiorecords.engine.checkpoint.state import Count, InputState, require
from aiorecords.engine.plan import Plan
from aiorecords.engine.scope import Scope
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items
from aiorecords.values.sparse import pick_from

MIN_SEEK_ELEMENTS = 4096
"""A shorter gap between held elements is read through. A seek would cost a chunk anyway, and lengthen the state."""

_MAX_RUN = 100
"""So that a short state that was made up cannot stand for a huge list."""
_HELD_TEXT = re.compile(VERSION_2_TAG + r"( [0-9]{1,19}(\+[0-9]{1,2})?)*+")


class HeldState(NamedTuple):
    starts: Sequence[InputState] = (InputState(),)
    """Where each cluster of held elements can be read from. The last goes on to `resume_at`."""
    held: str = VERSION_2_TAG
    """The steps from the first start to each held element in turn, where `7+2` stands for 7, 1, 1.

    As text, they cost `state_dict` nothing to copy.
    """
    resume_at: Count = 0
    """The number of the first element that had not been read."""


class HeldInput:
    """Use `replay` to its end, and then read on from `input`. Call `note_position` before each `take`."""

    input: BufferedInput

    def __init__(self, scope: Scope, source: Plan, label: str) -> None:
        self._scope = scope
        self._source = source
        self._label = label
        self._log: list[InputState] = []

    def note_position(self) -> None:
        self._log.append(InputState(self.input.cursor.position, self.input.ordinal))

    def state(self, held: Indices) -> HeldState:
        """The state at the last noted position, given the increasing ordinals of the elements that are held."""
        ordinals = np.append(held, self.input.ordinal)
        entries = np.searchsorted([start.ordinal for start in self._log], ordinals, side="right") - 1
        kept, firsts = np.unique(entries, return_index=True)
        self._log = [self._log[entry] for entry in kept.tolist()]
        starts = self._log[:1]
        for start, before in zip(self._log[1:], ordinals[firsts[1:] - 1].tolist(), strict=True):
            if start.ordinal - before > MIN_SEEK_ELEMENTS:
                starts.append(start)
        return HeldState(starts, _as_text(held, starts[0].ordinal), self.input.ordinal)

    async def replay(self, state: HeldState) -> AsyncIterator[tuple[Indices, Items]]:
        """The held elements with their ordinals, oldest first."""
        held, starts = _held_ordinals(state, self._scope.metrics.name), state.starts
        # How many held elements come before each start, and the number after the last of those.
        counts = np.searchsorted(held, [start.ordinal for start in starts]).tolist()
        stops = [int(held[count - 1]) + 1 if count else 0 for count in counts]
        first, seek_cost = 0, 0 if can_reopen(self._source) else math.inf
        while True:
            # A seek that reads much again, as in a compressed file, pays only over a gap that is longer still.
            later = (at for at in range(first + 1, len(starts)) if starts[at].ordinal - stops[at] > seek_cost)
            if (following := next(later, None)) is None:
                break
            ordinals = held[counts[first] : counts[following]]
            async for found in self._read(starts[first], ordinals, stops[following], is_last=False):
                yield found
            await self.input.cursor.aclose()
            first, seek_cost = following, self.input.cursor.scope.rereads
        async for found in self._read(starts[first], held[counts[first] :], state.resume_at, is_last=True):
            yield found
        if len(held):
            self.input.keep_present_flush()  # The last seek may have gone straight to one.

    async def replay_all(self, start: InputState, stop: int) -> AsyncIterator[tuple[Indices, Items]]:
        """As `replay`, for a state that does not say which of the elements before `stop` are held."""
        self.input = BufferedInput(self._scope, self._source, self._label, *start)
        while count := await self.input.replay(stop):
            self.note_position()
            yield np.arange(count) + self.input.ordinal, self.input.take(count)

    async def _read(
        self, start: InputState, ordinals: Indices, stop: int, *, is_last: bool
    ) -> AsyncIterator[tuple[Indices, Items]]:
        needed = Needed(ordinals - start.ordinal, stop - start.ordinal if is_last else math.inf)
        source = self.input = BufferedInput(self._scope, self._source, self._label, *start, needed)
        while count := await source.replay(stop):
            self._scope.count_rereads(count)
            first, rows = source.ordinal, needed.rows(source.ordinal - start.ordinal, count)
            if len(rows):
                self.note_position()
            parts = source.take_parts(count)
            if len(rows):
                yield first + rows, await self._scope.work(pick_from, parts, rows, nbytes=sum(p.nbytes for p in parts))


def _as_text(held: Indices, start: int) -> str:
    steps = np.diff(held, prepend=start)
    is_first = steps != 1
    is_first[::_MAX_RUN] = True
    firsts = np.flatnonzero(is_first)
    runs = zip(steps[firsts].tolist(), (np.diff(firsts, append=len(held)) - 1).tolist(), strict=True)
    return " ".join([VERSION_2_TAG, *(f"{step}+{more}" if more else str(step) for step, more in runs)])


def _held_ordinals(state: HeldState, operator: str) -> Indices:
    require(bool(state.starts and _HELD_TEXT.fullmatch(state.held)), operator)
    steps, starts = [], [start.ordinal for start in state.starts]
    for run in state.held.split()[1:]:
        step, _, more = run.partition("+")
        steps += [int(step), *[1] * int(more or 0)]
    require(all(steps[1:]) and (not steps or starts[0] + sum(steps) < state.resume_at), operator)
    held = np.cumsum(np.array(steps, np.int64)) + starts[0]
    # Every start but the last has an element.
    require(starts[-1] <= state.resume_at and bool((np.diff(np.searchsorted(held, starts)) > 0).all()), operator)
    return held
