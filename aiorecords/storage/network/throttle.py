"""Fewer requests at once to a store that refuses them, and more again once it stops."""

import math

from aiorecords.runtime.requests import MAX_REQUESTS
from aiorecords.storage.network.gate import Gate

REFUSALS_IN_A_ROW = 3
SUCCESSES_PER_REFUSAL = 6


class Throttle(Gate):
    """The limit for one bucket or host.

    A run of refusals sets it to the requests that are still under way. From then on, a refusal lowers it by as much as
    six successes raise it, so the stray errors of a healthy store cannot keep it low. It rises twice as fast after each
    round with no refusal.
    """

    def __init__(self) -> None:
        super().__init__()
        self._limit = math.inf
        self._step = 1
        self._refusals = self._successes = 0

    @property
    def is_full(self) -> bool:
        return self.active + 1 > self._limit

    @property
    def is_unused(self) -> bool:
        return not self.active and not self._refusals and self._limit == math.inf

    def note_refusal(self) -> None:
        """Called before the refused request leaves."""
        self._refusals, self._successes, self._step = self._refusals + 1, 0, 1
        self._limit = max(1, min(self._limit, self.active if self._refusals >= REFUSALS_IN_A_ROW else math.inf) - 1)

    def note_success(self) -> None:
        self._refusals, self._successes = 0, self._successes + 1
        self._limit = self._limit + self._step / SUCCESSES_PER_REFUSAL if self._limit < MAX_REQUESTS else math.inf
        if self._successes >= self._limit:
            self._step, self._successes = 2 * self._step, 0

    def _take_room(self, nbytes: int) -> bool:
        return not self.is_full
