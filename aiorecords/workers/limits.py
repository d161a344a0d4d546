"""Ending a task early. Its size came from earlier calls, and a function may suddenly turn slow or return far more."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

MIN_CHECK_SECONDS, MAX_CHECK_SECONDS = 0.00025, 0.002
"""Measuring every result would cost more than a quick function does, and filling memory takes time."""
CHECK_SHARE = 1 / 40
SAMPLES = 3


class TaskLimits(NamedTuple):
    """A task ends after the call with which it passes `seconds`, or its results pass `nbytes`."""

    seconds: float = math.inf
    nbytes: float = math.inf
    generation: int = 0
    """Shared by the tasks that were sized by the same estimates."""


class StopFlag(Protocol):
    """A `threading.Event` is one."""

    def is_set(self) -> bool: ...


class Limiter:
    """Watches the tasks of one queue. Once one passes its limits, those of its generation no longer start.

    They would pass theirs too, and on a single thread they would overtake the rest of that task.
    """

    def __init__(self, size_of: Callable[[Any], int]) -> None:
        self.size_of = size_of
        self.recalled: int | None = None


class TaskMeter:
    """Gives out one task's elements while its time and its `results` are within `limits`, and `stop` is not set."""

    def __init__(self, limiter: Limiter, limits: TaskLimits, stop: StopFlag | None = None) -> None:
        self.results: list[Any] = []
        self._limiter = limiter
        self._limits = limits
        self._stop = stop
        self._started = perf_counter()
        self._measured = self._nbytes = 0

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def admit(self, elements: Iterable[Any]) -> Iterator[Any]:
        if self._limiter.recalled == self._limits.generation:
            return
        clock, due = perf_counter, 0.0
        self._started = clock()
        for element in elements:
            if (now := clock()) > due:
                if self._stop and self._stop.is_set():
                    return
                if self.measure() > self._limits.nbytes or (due and self.seconds > self._limits.seconds):
                    self._limiter.recalled = self._limits.generation
                    return
                due = now + min(max((clock() - now) / CHECK_SHARE, MIN_CHECK_SECONDS), MAX_CHECK_SECONDS)
            yield element

    def measure(self) -> int:
        """About how many bytes the results take."""
        results, first, size_of = self.results, self._measured, self._limiter.size_of
        if first < len(results):
            # The newest is no fair sample: a large result is likely to be the one that made the check due.
            earlier = len(results) - 1 - first
            sample = results[first : -1 : earlier // SAMPLES + 1]
            self._nbytes += size_of(results[-1]) + sum(map(size_of, sample)) * earlier // max(1, len(sample))
            self._measured = len(results)
            if self._nbytes > self._limits.nbytes:
                self._limiter.recalled = self._limits.generation
        return self._nbytes


def rough_bytes(value: Any, depth: int = 6) -> int:
    """About how many bytes `value` keeps alive, for a worker, which may not have imported numpy."""
    if not depth or isinstance(value, int | float | bytes | bytearray | str):
        return sys.getsizeof(value, 0)
    image: Any = getattr(sys.modules.get("PIL.Image"), "Image", ())
    try:
        if getattr(getattr(value, "dtype", None), "hasobject", False):
            value = value.reshape(-1)
        elif isinstance(size := getattr(value, "nbytes", None), int):
            return 100 + size
        elif isinstance(value, image):
            return int(4 * value.width * value.height)
        elif isinstance(value, tuple) and len(value) <= 64:
            value = dict(enumerate(value))
        elif not isinstance(value, list | tuple | Mapping):
            slots = getattr(type(value), "__slots__", ())
            value = getattr(value, "__dict__", None) or {name: getattr(value, name, None) for name in slots}
        # Fields differ in size, where the entries of a sequence are much alike.
        parts = list(islice(value.values(), 512)) if isinstance(value, Mapping) else value[:: len(value) // SAMPLES + 1]
        return 60 + sum(rough_bytes(part, depth - 1) for part in parts) * len(value) // max(1, len(parts))
    except Exception:
        return 100
