"""The three orders in which a queue gives its elements. None of them locks or waits."""

import heapq
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from aiorecords import hashing

R = TypeVar("R")

DRAWS_AT_ONCE = 256


class Order(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def add(self, element: Any, priority: float) -> None: ...

    @abstractmethod
    def take(self, count: int, finish: Callable[[list[Any]], R]) -> R:
        """`finish` of the next `count` elements. If it raises, they stay."""


class Fifo(Order):
    def __init__(self) -> None:
        self._elements: deque[Any] = deque()

    def __len__(self) -> int:
        return len(self._elements)

    def add(self, element: Any, priority: float) -> None:
        self._elements.append(element)

    def take(self, count: int, finish: Callable[[list[Any]], R]) -> R:
        taken = [self._elements.popleft() for _ in range(count)]
        try:
            return finish(taken)
        except BaseException:
            self._elements.extendleft(reversed(taken))
            raise


class ByPriority(Order):
    """The lowest first, and of equals the oldest."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Any]] = []
        self._added = 0

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, element: Any, priority: float) -> None:
        self._added += 1
        heapq.heappush(self._heap, (priority, self._added, element))

    def take(self, count: int, finish: Callable[[list[Any]], R]) -> R:
        taken = [heapq.heappop(self._heap) for _ in range(count)]
        try:
            return finish([element for _, _, element in taken])
        except BaseException:
            for entry in taken:
                heapq.heappush(self._heap, entry)
            raise


class AtRandom(Order):
    def __init__(self, seed: int) -> None:
        self._elements: list[Any] = []
        self._key = hashing.digest(seed, "queue")
        self._drawn = 0
        self._draws: list[int] = []

    def __len__(self) -> int:
        return len(self._elements)

    def add(self, element: Any, priority: float) -> None:
        self._elements.append(element)

    def take(self, count: int, finish: Callable[[list[Any]], R]) -> R:
        taken = [self._pick() for _ in range(count)]
        try:
            return finish(taken)
        except BaseException:
            self._elements += taken
            raise

    def _pick(self) -> Any:
        if not self._draws:
            self._draws = hashing.draws(self._key, self._drawn, DRAWS_AT_ONCE).tolist()
            self._drawn += DRAWS_AT_ONCE
        elements = self._elements
        slot = self._draws.pop() % len(elements)
        elements[slot], elements[-1] = elements[-1], elements[slot]
        return elements.pop()
