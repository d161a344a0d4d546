"""How much to download at once, from what the link has been seen to carry.

Concurrent requests share a link evenly, so each byte in flight delays the one that is needed next. The window therefore
holds only what arrives in about half a second. The rate is measured while bodies arrive, and not during the wait for
their first bytes, so a fast store shows its speed in one round trip however far it is.

That alone would never find out that a store limits each connection. So the link also has a width, a number of requests
that may always run, which doubles for as long as that raises the rate.
"""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator

from aiorecords.storage.counters import StorageCounters
from aiorecords.storage.network.gate import Gate
from aiorecords.storage.network.throttle import Throttle

FIRST_WINDOW_BYTES = 8 << 20
FIRST_WIDTH, MIN_WIDTH = 8, 4
QUEUE_SECONDS = 0.5
ROUND_TRIPS = 3
"""The window also covers this many waits for a first byte."""
MEMORY_SECONDS = 1.0
"""How fast the measured rate forgets."""
BURST_SECONDS = 0.005
"""Added to the first measurements, since a slow link may let a short burst through."""
MIN_RISE = 1.3
ROUNDS_BETWEEN_TRIALS = 8


class Link(Gate):
    """The way from all stores to one iterator. Ranged reads pass through it."""

    def __init__(self, counters: StorageCounters) -> None:
        super().__init__()
        self.window_bytes = FIRST_WINDOW_BYTES
        self.width = FIRST_WIDTH
        self.queued = 0
        """Requests that are waiting here, for a throttled store, or for a connection."""
        self.counters = counters
        self.throttles: dict[str, Throttle] = defaultdict(Throttle)
        """By bucket or host."""
        self._active_bytes = self._bodies = self._latencies = 0
        self._latency = 0.0
        self._updated, self._counted_bytes = 0.0, counters.bytes_downloaded
        self._recent_seconds, self._recent_bytes = BURST_SECONDS, FIRST_WINDOW_BYTES * BURST_SECONDS / QUEUE_SECONDS
        self._round_seconds, self._round_bytes, self._was_full = 0.0, 0, False
        self._rate_before_trial: float | None = None
        self._rounds_to_trial = 0

    async def queue_at(self, gate: Gate, ticket: int, nbytes: int = 0) -> None:
        self.queued += 1
        try:
            await gate.enter(ticket, nbytes)
        finally:
            self.queued -= 1

    @property
    def is_overfull(self) -> bool:
        """Whether it has become far slower since the requests in flight were made."""
        return self._active_bytes > 4 * self.window_bytes + 2 * FIRST_WINDOW_BYTES

    def has_room(self, requests: int, nbytes: int) -> bool:
        """Whether this many requests, for this many bytes in all, may be in flight."""
        if requests <= self.width:
            return True
        is_full = nbytes > self.window_bytes
        self._was_full |= is_full
        return not is_full

    def leave(self, nbytes: int = 0) -> None:
        self._active_bytes -= nbytes
        super().leave()

    def note_latency(self, seconds: float) -> None:
        self._latencies = min(16, self._latencies + 1)
        self._latency += (seconds - self._latency) / self._latencies

    @contextlib.contextmanager
    def receiving(self) -> Iterator[None]:
        """The time during which a body arrives."""
        self._measure()
        self._bodies += 1
        try:
            yield
        finally:
            self._measure()
            self._bodies -= 1

    def tick(self) -> None:
        """Called now and then, once the count of bytes is up to date."""
        self._measure()
        if self._round_seconds >= QUEUE_SECONDS + self._latency:
            if self._was_full:
                self._adapt_width(self._round_bytes / self._round_seconds)
            self._round_seconds, self._round_bytes, self._was_full = 0.0, 0, False
        self._admit()

    def _take_room(self, nbytes: int) -> bool:
        if has_room := self.has_room(self.active + 1, self._active_bytes + nbytes):
            self._active_bytes += nbytes
        return has_room

    def _measure(self) -> None:
        now, total = time.monotonic(), self.counters.bytes_downloaded
        # Ticks come more often than this, so a longer gap means that the process could not run.
        seconds = min(QUEUE_SECONDS, now - self._updated) if self._bodies else 0.0
        nbytes = total - self._counted_bytes
        self._updated, self._counted_bytes = now, total
        self._round_seconds += seconds
        self._round_bytes += nbytes
        kept = math.exp(-seconds / MEMORY_SECONDS)
        self._recent_seconds = kept * self._recent_seconds + seconds
        self._recent_bytes = kept * self._recent_bytes + nbytes
        rate = self._recent_bytes / self._recent_seconds
        self.window_bytes = int(rate * (QUEUE_SECONDS + ROUND_TRIPS * self._latency))

    def _adapt_width(self, rate: float) -> None:
        before, self._rate_before_trial = self._rate_before_trial, None
        if before is not None and rate < MIN_RISE * before:
            # To below where the trial began, or a link that has become slow would keep its width.
            self.width, self._rounds_to_trial = max(MIN_WIDTH, self.width * 3 // 8), ROUNDS_BETWEEN_TRIALS
        elif self._rounds_to_trial:
            self._rounds_to_trial -= 1
        elif self.active >= self.width:
            self.width, self._rate_before_trial = 2 * self.width, rate
