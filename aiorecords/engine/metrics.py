"""Live counters of a running pipeline. They move once for each chunk, so they can always be on."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import length_hint
from time import perf_counter
from typing import NamedTuple

from aiorecords.storage.counters import StorageCounters

TIMELINE_SPANS = 20_000


class Stopwatch:
    """Measures the time during which at least one `with` block is open."""

    __slots__ = ("_depth", "_since", "_total")

    def __init__(self) -> None:
        self._depth = 0
        self._since = self._total = 0.0

    def __enter__(self) -> None:
        if not self._depth:
            self._since = perf_counter()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._total += perf_counter() - self._since

    @property
    def seconds(self) -> float:
        return self._total + (perf_counter() - self._since if self._depth else 0.0)


@dataclass(eq=False)
class Meter:
    """The counters of one operator, shared by all its epochs and shards."""

    name: str
    advice: str = ""
    """What to change if this is the bottleneck."""
    elements: int = 0
    nbytes: int = 0
    busy_seconds: float = 0.0
    awaited: Stopwatch = field(default_factory=Stopwatch)
    """Runs while something waits for this operator's output."""
    inputs: dict[tuple[object, str], "Meter"] = field(default_factory=dict)

    def input(self, label: object, name: str, advice: str = "") -> "Meter":
        if (label, name) not in self.inputs:
            self.inputs[label, name] = Meter(name, advice)
        return self.inputs[label, name]


class Span(NamedTuple):
    name: str
    thread: str
    start: float
    stop: float


class Meters:
    """All the counters of one iterator."""

    def __init__(self) -> None:
        self.consumer = Meter("consumer")
        self.consumer_wait = Stopwatch()
        self.storage = StorageCounters()
        self.skips = 0
        self.cache_hit_bytes = 0
        self.cache_miss_bytes = 0
        self.timeline: deque[Span] = deque(maxlen=TIMELINE_SPANS)
        self.started: float | None = None
        self.stopped: float | None = None
        self.first_wait_seconds = 0.0
        self.handed_over: tuple[int, Iterator[object]] = 0, iter(())
        """How many elements the consumer has been handed, and those of them that it has yet to take."""
        self.lock = threading.Lock()
        """For counters that worker threads add to."""

    @property
    def consumed(self) -> int:
        count, untaken = self.handed_over
        return count - length_hint(untaken)

    def record(self, meter: Meter, start: float, stop: float, thread: str | None = None) -> None:
        """Note that `meter`'s operator was busy from `start` to `stop`."""
        with self.lock:
            meter.busy_seconds += stop - start
        self.timeline.append(Span(meter.name, thread or threading.current_thread().name, start, stop))
