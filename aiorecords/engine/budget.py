"""The one memory budget of a running pipeline.

The budget limits only prefetching. What the consumer needs next always goes on, so nothing can deadlock.
"""

import threading
from dataclasses import dataclass

from aiorecords.runtime.cores import usable_cores, usable_memory

BASE_BYTES = 256 << 20
"""The default on up to four cores, and in each worker of a framework, since those are many."""
BYTES_PER_CORE = 64 << 20
MAX_DEFAULT_BYTES = 1 << 30
MEMORY_SHARERS = 32
"""A host may run eight ranks with several iterators each."""


def default_bytes() -> int:
    wanted = min(BYTES_PER_CORE * usable_cores(), MAX_DEFAULT_BYTES)
    return BASE_BYTES if wanted <= BASE_BYTES else max(BASE_BYTES, min(wanted, usable_memory() // MEMORY_SHARERS))


@dataclass(slots=True)
class Quota:
    """The portion of the budget for one purpose."""

    limit: int
    used: int = 0
    users: int = 0

    @property
    def fair_bytes(self) -> int:
        return self.limit // max(1, self.users)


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
