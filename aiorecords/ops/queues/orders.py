"""The three orders in which a queue returns its elements. None of them locks or waits."""

import heapq
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, MutableSequence
from typing import Any, TypeVar

from aiorecords import hashing

R = TypeVar("R")

_RANDOM_BATCH = 256


class QueueOrder(ABC):
    _entries: MutableSequence[Any]

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, element: Any, priority: float) -> None:
        self._entries.append(element)

    @abstractmethod
    def take(self, count: int, combine: Callable[[list[Any]], R]) -> R:
        """Remove the next `count` elements and return `combine(elements)`. If that raises, put them back."""


class FifoOrder(QueueOrder):
    def __init__(self) -> None:
        self._entries: deque[Any] = deque()

    def take(self, count: int, combine: Callable[[list[Any]], R]) -> R:
        taken = [self._entries.popleft() for _ in range(count)]
        try:
            return combine(taken)
        except BaseException:
            self._entries.extendleft(reversed(taken))
            raise


class PriorityOrder(QueueOrder):
    """The lowest priority first. Ties go to the oldest element."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, int, Any]] = []
        self._added = 0

    def add(self, element: Any, priority: float) -> None:
        self._added += 1
        heapq.heappush(self._entries, (priority, self._added, element))

    def take(self, count: int, combine: Callable[[list[Any]], R]) -> R:
        taken = [heapq.heappop(self._entries) for _ in range(count)]
        try:
            return combine([element for _, _, element in taken])
        except BaseException:
            for entry in taken:
                heapq.heappush(self._entries, entry)
            raise


class RandomOrder(QueueOrder):
    def __init__(self, seed: int) -> None:
        self._entries: list[Any] = []
        self._key = hashing.digest(seed, "queue")
        self._counter = 0
        self._random_values: list[int] = []

    def take(self, count: int, combine: Callable[[list[Any]], R]) -> R:
        taken = [self._pop_random() for _ in range(count)]
        try:
            return combine(taken)
        except BaseException:
            self._entries += taken
            raise

    def _pop_random(self) -> Any:
        if not self._random_values:
            self._random_values = hashing.random_bits(self._key, self._counter, _RANDOM_BATCH).tolist()
            self._counter += _RANDOM_BATCH
        elements = self._entries
        slot = self._random_values.pop() % len(elements)
        elements[slot], elements[-1] = elements[-1], elements[slot]
        return elements.pop()
