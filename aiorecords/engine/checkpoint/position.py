"""Positions, which say where a stage resumes."""

import math
from collections import deque
from typing import Annotated, Any, NamedTuple, TypeAlias

MAX_COUNT = 1 << 62

Count: TypeAlias = Annotated[int, 0, MAX_COUNT]
"""A number of elements or bytes that were really read, with room left to count on in 64 bits."""

UnboundedCount: TypeAlias = Annotated[int, 0, math.inf]
"""A number that includes skipped elements, of which `range` skips any number at no cost."""

State: TypeAlias = Any
"""An operator's state at the start of a chunk, or None at the start of its output.

It is a NamedTuple that only its operator reads, or the nested lists that JSON made of one. `restore` types either.
"""


class Position(NamedTuple):
    """An operator's state, and how many elements to skip after opening it there. They may span many chunks."""

    state: State = None
    skip: UnboundedCount = 0


START = Position()


class PositionLog:
    """Recent positions of an input, so that a state can point at or before the oldest element that is still held."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Position, int]] = deque()

    def add(self, position: Position, ordinal: int) -> None:
        self._entries.append((position, ordinal))

    def back_to(self, ordinal: int) -> tuple[Position, int]:
        """The last position at or before element `ordinal`, with its own ordinal. Earlier ones are dropped."""
        while len(self._entries) > 1 and self._entries[1][1] <= ordinal:
            self._entries.popleft()
        return self._entries[0]
