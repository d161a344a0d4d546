"""Chunks: the runs of elements that travel between stages."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, TypeAlias

from aiorecords.engine.checkpoint.state import Position, State
from aiorecords.values.items import Items

CHUNK_BYTES = 4 << 20
"""Large enough to make the cost of a thread hop small, and small enough to stay in the CPU's cache."""

LARGE_CHUNK_BYTES = 32 << 20
"""For work that takes little time for a byte, or the loop's part of it would not be small."""

MAX_CHUNK_ELEMENTS = 16_384

GAP = object()
"""Stands for an element that failed, on its way to the `zip` that drops its whole row."""


class Chunk(NamedTuple):
    """At least one element, and the position of the first."""

    items: Items
    state: State
    skip: int = 0

    @property
    def position(self) -> Position:
        return Position(self.state, self.skip)

    @property
    def end(self) -> Position:
        """The position just after the last element."""
        return Position(self.state, self.skip + len(self.items))

    def slice(self, start: int, stop: int) -> "Chunk":
        return Chunk(self.items.slice(start, stop), self.state, self.skip + start)


Stage: TypeAlias = AsyncGenerator[Chunk, None]
"""A running operator. It leaves clean-up to its scope, so it never awaits in a `finally`."""


def elements_per_chunk(items: Items, chunk_bytes: int = CHUNK_BYTES) -> int:
    """How many elements like these make a chunk."""
    return max(1, min(MAX_CHUNK_ELEMENTS, chunk_bytes * len(items) // max(1, items.nbytes)))
