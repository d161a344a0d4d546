"""Fewer requests at once to a store that refuses them, and more again once it stops."""

from aiorecords.runtime.requests import MAX_REQUESTS
from aiorecords.storage.network.gate import Gate


class Throttle(Gate):
    """The limit for one bucket or host. A refusal sets it to the requests that are still under way.

    It rises by one after a round of successes, and twice as fast after each further round. So a store at its capacity
    refuses about one request a round, and one that has recovered is filled in a few.
    """

    def __init__(self) -> None:
        super().__init__()
        self._limit: int | None = None
        self._step = 1
        self._successes = 0

    @property
    def is_narrowed(self) -> bool:
        return self._limit is not None

    @property
    def is_full(self) -> bool:
        return self._limit is not None and self.active >= self._limit

    def note_refusal(self) -> None:
        """Called before the refused request leaves."""
        self._limit = max(1, min(self.active - 1, self._limit or self.active))
        self._step, self._successes = 1, 0

    def note_success(self) -> None:
        self._successes += 1
        if self._limit is not None and self._successes >= self._limit:
            self._limit = self._limit + self._step if self._limit < MAX_REQUESTS else None
            self._step, self._successes = 2 * self._step, 0

    def _take_room(self, nbytes: int) -> bool:
        return not self.is_full
