"""`mix`. Element `n` comes from the input that random number `n` picks, among those that have not ended."""

import asyncio
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from aiorecords import hashing
from aiorecords.engine import (
    Call,
    Chunk,
    Length,
    Nary,
    Plan,
    Position,
    Scope,
    ShardSpec,
    Stage,
    Stateful,
    Traits,
    operator,
)
from aiorecords.engine.checkpoint.buffered_input import can_reopen
from aiorecords.engine.checkpoint.needed import ALL, MAX_SPAN, Needed
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.checkpoint.state import START, Count, require
from aiorecords.engine.chunk import CHUNK_BYTES, MAX_CHUNK_ELEMENTS
from aiorecords.formats.protocols import LONG_RECORD_BYTES
from aiorecords.ops.mix_replay import needed_of_inputs
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Items, interleave_items
from aiorecords.values.sparse import alike

CHOICE_BYTES = 256
"""Choosing an element's input takes about as long as copying this much."""

BYTES_PER_INPUT = 64 << 10
"""Each input costs a few microseconds a chunk, so many inputs make larger chunks."""


class MixState(NamedTuple):
    ordinal: Count = 0
    inputs: list[tuple[Count, Position]] | None = None
    """The number and position of each input that has not ended. None stands for all that have a weight."""


class _Pace:
    """How many elements of the mix its inputs should have ready."""

    def __init__(self, scope: Scope, inputs: int) -> None:
        budget = scope.run.budget
        self.chunk = self.horizon = 0
        """For the next chunk, and for long enough to hide a download."""
        self._chunk_bytes = min(max(CHUNK_BYTES, inputs * BYTES_PER_INPUT), budget.queues.limit // 2)
        self._horizon_bytes = budget.downloads.limit // 2

    def note_chunk(self, count: int, nbytes: int) -> None:
        self.chunk = min(MAX_CHUNK_ELEMENTS, 2 * count, self._chunk_bytes * count // max(1, nbytes))
        self.horizon = self._horizon_bytes * count // max(1, nbytes)


class _MixInput:
    """Fetches its next chunk shortly before it is needed, so that a seldom chosen input holds only one."""

    def __init__(
        self, scope: Scope, plan: Plan, number: int, position: Position, fraction: float, pace: _Pace, needed: Needed
    ) -> None:
        weight, wanted = scope.settings.weight * fraction, scope.settings.wanted * fraction
        self.cursor = plan.open(scope, position, str(number), weight=weight, wanted=wanted, needed=needed)
        self.position = position
        self.fraction = fraction
        self._pace = pace
        self._fetching: asyncio.Task[None] | None = None
        self._held_bytes = 0
        self.cursor.scope.on_close(lambda: self._count_as_held(0))
        self._prefetch()

    def take(self, count: int) -> list[Items]:
        parts = self.cursor.take_parts(count)
        self.position = self.cursor.position
        self._prefetch()
        return parts

    async def more(self) -> bool:
        if self._fetching and not self.cursor.available:
            with self.cursor.scope.metrics.awaited:
                await self._fetching
        return await self.cursor.more()

    def _prefetch(self) -> None:
        cursor, pace = self.cursor, self._pace
        # Readers count the blocks that most chunks are views of, but not a long record. Nothing is fetched beyond one.
        head = cursor.head if cursor.available else None
        self._count_as_held(head.nbytes if head and head.nbytes > LONG_RECORD_BYTES * len(head) else 0)
        if self._held_bytes or self._fetching or cursor.has_ended or cursor.scope.is_closing:
            return
        spare = cursor.available - self.fraction * pace.chunk
        if not head or spare <= min(len(head), self.fraction * pace.horizon + 2):
            self._fetching = cursor.scope.spawn(self._fetch())

    def _count_as_held(self, nbytes: int) -> None:
        if nbytes != self._held_bytes:
            self.cursor.scope.run.budget.hold(nbytes - self._held_bytes)
            self._held_bytes = nbytes

    async def _fetch(self) -> None:
        await self.cursor.fetch()
        self.position, self._fetching = self.cursor.position, None
        self._prefetch()


@operator
class Mix(Nary, Stateful):
    name = "mix"
    state_type = MixState
    weights: tuple[float, ...]
    random: RandomState
    stops_on_empty: bool

    @property
    def traits(self) -> Traits:
        return Traits(random=self.random, epochs="random")

    def identity(self) -> Call:
        return Call.of(self.name, self.weights, seed=self.random.seed, stop_on_empty_dataset=self.stops_on_empty)

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source, weight in zip(self.sources, self.weights, strict=True) if weight]
        if self.stops_on_empty:
            return math.inf if set(lengths) == {math.inf} else None
        # Unknown even beside an endless input: where `partition` shards, and so stored checkpoints, can depend on it.
        return None if None in lengths else sum(length or 0 for length in lengths)

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even and not self.stops_on_empty

    async def chunks(self, scope: Scope, state: MixState) -> Stage:
        ordinal, inputs = state
        if inputs is None:
            inputs = [(number, START) for number, weight in enumerate(self.weights) if weight]
        require(all(number < len(self.sources) for number, _ in inputs), self.name)
        key = random_key(scope, self, scope.settings.epoch)
        total = sum(self.weights[number] for number, _ in inputs)
        pace = _Pace(scope, len(inputs))
        needed = scope.needed if scope.needed.stop and scope.needed.span <= MAX_SPAN and can_reopen(self) else ALL
        choose = partial(self._choices, key, [number for number, _ in inputs])
        hints = await needed_of_inputs(scope, needed, len(inputs), lambda start, size: choose(ordinal + start, size))
        live = {
            number: _MixInput(scope, self.sources[number], number, at, self.weights[number] / total, pace, hint)
            for (number, at), hint in zip(inputs, hints, strict=True)
        }
        count = 0
        while live:
            sources = list(live.values())
            size = min(MAX_CHUNK_ELEMENTS, 4 * count + 256)
            available = {number: source.cursor.available for number, source in live.items()}
            choices, count = await scope.work(self._choose, key, ordinal, size, available, nbytes=size * CHOICE_BYTES)
            if count:
                state = MixState(ordinal, [(number, source.position) for number, source in live.items()])
                counts = np.bincount(choices[:count], minlength=len(sources)).tolist()
                parts = [part for source, n in zip(sources, counts, strict=True) if n for part in source.take(n)]
                ordinal, nbytes = ordinal + count, sum(part.nbytes for part in parts)
                pace.note_chunk(count, nbytes)
                needed = needed.after(count)
                yield Chunk(await scope.work(interleave_items, alike(parts), choices[:count], nbytes=nbytes), state)
            if count < len(choices) and not await sources[choices[count]].more():
                if self.stops_on_empty:
                    return
                await live.pop(list(live)[choices[count]]).cursor.aclose()
                total = sum(self.weights[number] for number in live)
                if needed.stop:
                    # The choices change from here, so the other inputs have their holes in the wrong places.
                    needed = ALL
                    for number, source in live.items():
                        await source.cursor.aclose()
                        live[number] = _MixInput(
                            scope, self.sources[number], number, source.position, source.fraction, pace, ALL
                        )
                for number, source in live.items():
                    source.fraction = self.weights[number] / total

    def _choose(self, key: int, ordinal: int, count: int, available: dict[int, int]) -> tuple[Indices, int]:
        """The index in `available` of the input of each of `count` elements from `ordinal`, and how many are there."""
        choices = self._choices(key, list(available), ordinal, count)
        return choices, _first_shortfall(choices, np.array(list(available.values())))

    def _choices(self, key: int, numbers: list[int], ordinal: int, count: int) -> Indices:
        bounds = np.cumsum([self.weights[number] for number in numbers])
        points: Array = hashing.fractions(key, ordinal, count) * bounds[-1]
        return np.searchsorted(bounds[:-1], points, side="right")


def _first_shortfall(choices: Indices, available: Indices) -> int:
    """How many of `choices` can be served before one asks an input for more than it has available."""
    counts = np.bincount(choices, minlength=len(available))
    firsts_over = (np.cumsum(counts) - counts + available)[counts > available]
    return int(np.argsort(choices, kind="stable")[firsts_over].min(initial=len(choices)))
