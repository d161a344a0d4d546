"""The one memory budget of a running pipeline.

The budget limits only prefetching. What the consumer needs next always goes on, so nothing can deadlock.
"""

import math
import threading
from dataclasses import dataclass

from aiorecords.runtime.cores import usable_cores, usable_memory

BASE_BYTES = 256 << 20
"""The default on up to four cores, and in each worker of a framework, since those are many."""
BYTES_PER_CORE = 64 << 20
MAX_DEFAULT_BYTES = 1 << 30
MEMORY_SHARERS = 32
"""A host may run eight ranks with several iterators each."""
MIN_WEIGHT = 1e-6


def default_bytes() -> int:
    wanted = min(BYTES_PER_CORE * usable_cores(), MAX_DEFAULT_BYTES)
    return BASE_BYTES if wanted <= BASE_BYTES else max(BASE_BYTES, min(wanted, usable_memory() // MEMORY_SHARERS))


@dataclass(slots=True)
class Quota:
    """The portion of the budget for one purpose."""

    limit: int
    used: int = 0
    consumed_bytes: int = 0
    """By all its `Share`s. It is the clock by which their demand fades."""
    weights: float = 0.0
    recent_bytes: float = 0.0


class Share:
    """One reader's part of a quota, in proportion to what it has lately consumed.

    `weight` is the fraction that it is expected to take, which decides while it has consumed little.
    """

    def __init__(self, quota: Quota, weight: float) -> None:
        self.quota = quota
        self.consumed_bytes = 0
        self._weight = max(weight, MIN_WEIGHT)
        self._recent_bytes, self._clock = 0.0, quota.consumed_bytes
        quota.weights += self._weight

    @property
    def fraction(self) -> float:
        expected = self.quota.limit / 4
        own = self._weight * expected + self._faded()
        return own / max(own, self.quota.weights * expected + self.quota.recent_bytes) if own else MIN_WEIGHT

    @property
    def nbytes(self) -> int:
        # What a seldom read source has fetched cannot be taken back, and the others may not have begun yet.
        return int(min(self.quota.limit * self.fraction, self.quota.limit * self._weight + 8 * self.consumed_bytes))

    def consume(self, nbytes: int) -> None:
        quota = self.quota
        quota.consumed_bytes += nbytes
        quota.recent_bytes = quota.recent_bytes * math.exp(-nbytes / quota.limit) + nbytes
        self._recent_bytes, self._clock = self._faded() + nbytes, quota.consumed_bytes
        self.consumed_bytes += nbytes

    def close(self) -> None:
        self.quota.weights -= self._weight
        self.quota.recent_bytes -= self._faded()
        self._weight = self._recent_bytes = 0.0

    def _faded(self) -> float:
        return self._recent_bytes * math.exp((self._clock - self.quota.consumed_bytes) / self.quota.limit)


class Budget:
    """Downloads and queues have separate quotas, or eager downloads would leave the parsers no room to overlap.

    The last sixteenth is for the chunks that stages are working on.
    """

    def __init__(self, total_bytes: int | None = None) -> None:
        self.total_bytes = total_bytes = total_bytes or default_bytes()
        self.downloads = Quota(total_bytes * 12 // 16)
        self.queues = Quota(total_bytes * 2 // 16)
        self.output_bytes = total_bytes // 16
        self.loans = Quota(0)
        """For tasks whose results are too large for `queues`. Its limit is taken from that of `downloads`."""
        self.peak_bytes = 0
        self._held_bytes = 0
        self._lock = threading.Lock()

    @property
    def used_bytes(self) -> int:
        return self.downloads.used + self.queues.used + self.loans.used + self._held_bytes

    @property
    def download_room(self) -> int:
        """Queues pass their quota for what is needed next, and downloads make up for that."""
        return self.downloads.limit - self.downloads.used - max(0, self.queues.used - self.queues.limit)

    def charge(self, quota: Quota, nbytes: int) -> None:
        """Count `nbytes` more against `quota`, or fewer if it is negative."""
        quota.used += nbytes
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)

    def hold(self, nbytes: int) -> None:
        """As `charge`, from any thread, for what has a bound of its own, such as a channel."""
        with self._lock:
            self._held_bytes += nbytes
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)

    def borrow(self, nbytes: int) -> bool:
        """Whether `nbytes` more may be charged to `loans` now. Up to half the budget, downloads make room for them."""
        if self.loans.used + nbytes > self.total_bytes // 2:
            return False
        self._lend(max(self.loans.limit, self.loans.used + nbytes))
        return self.used_bytes + nbytes <= self.total_bytes

    def repay(self) -> None:
        """Give the downloads back the room that `loans` does not use."""
        self._lend(min(self.loans.limit, self.loans.used))

    def _lend(self, limit: int) -> None:
        self.downloads.limit += self.loans.limit - limit
        self.loans.limit = limit
