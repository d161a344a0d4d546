"""The retry policy for transient errors: backoff, stall detection and hedged requests.

One timer watches all requests, so a chunk of data costs an addition and no timer of its own. A watchdog counts
ticks of that timer instead of reading the clock: time in which the loop could not run is not held against a server.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields
from logging import getLogger
from typing import Any, TypeVar

from aiorecords.errors import StorageError
from aiorecords.storage.counters import StorageCounters
from aiorecords.storage.tasks import cancel_all

T = TypeVar("T")

_SLOW_FACTOR = 4
_MIN_SAMPLES = 4
_MAX_HEDGES = 8
_WARN_AFTER_SECONDS = 10.0

log = getLogger("aiorecords.storage")


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    retry_seconds: float = 300.0
    """How long a request may keep failing without progress."""
    stall_seconds: float = 20.0
    """How long a connection may stay silent."""
    backoff_seconds: float = 0.1
    """The first wait. It doubles up to a hundred times this."""
    hedge_seconds: float = 1.0
    """The least age at which a slow range request is hedged with a duplicate."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "RetryPolicy":
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})


class TransientError(Exception):
    """An attempt failed in a way that a retry may fix. The message holds no secret."""

    def __init__(self, cause: str, *, wait_seconds: float = 0.0, budget_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.wait_seconds = wait_seconds
        """The delay from the server's Retry-After header."""
        self.budget_seconds = budget_seconds
        """A shorter retry budget, for an error that is more likely a wrong address than an outage."""


class Watchdog:
    """Tracks the progress of one attempt, so that the `Retrier` can detect a stall or hedge it."""

    def __init__(self, size: int, stall_seconds: float) -> None:
        self.activity = 0
        """The attempt increments this whenever bytes move."""
        self.probes: list[Callable[[], None]] = []
        """Called at each tick, to bring `activity` up to date for bytes that move on other threads."""
        self.progressed = False
        """The attempt sets this once it has bytes that a retry need not transfer again."""
        self.size = size
        """The length of the range if the request may be hedged, or 0."""
        self.stall_seconds = stall_seconds
        self.last_activity = 0
        """`activity` at the last tick."""
        self.idle_seconds = self.age_seconds = 0.0
        self.scope: asyncio.Timeout
        self.hedge_with: Callable[[Watchdog], Awaitable[Any]] | None = None
        self.hedge: asyncio.Task[Any] | None = None


class Retrier:
    def __init__(self, policy: RetryPolicy, counters: StorageCounters) -> None:
        self.policy = policy
        self._counters = counters
        self._tick_seconds = min(0.25, policy.stall_seconds / 4, policy.hedge_seconds / 4)
        self._watchdogs: set[Watchdog] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._recent: deque[tuple[float, int]] = deque(maxlen=64)
        self._random = random.Random()  # Not the global one, whose sequence the user may have seeded.
        self._quiet_until = 0.0

    async def run(self, name: str, attempt: Callable[[Watchdog], Awaitable[T]], *, hedge_bytes: int = 0) -> T:
        """Call `attempt` until it raises no `TransientError`. With `hedge_bytes`, two calls may run at once."""
        failures, stalls, first_failure = 0, 0, 0.0
        while True:
            # Silence may be real work, such as a large copy, so each stall in a row is given longer.
            watchdog = Watchdog(hedge_bytes, self.policy.stall_seconds * 2 ** min(stalls, 3))
            try:
                return await self._run_attempt(attempt, watchdog)
            except TransientError as error:
                cause, retry_after, budget_seconds = str(error), error.wait_seconds, error.budget_seconds
            now = time.monotonic()
            stalls = 0 if watchdog.progressed else stalls + (watchdog.idle_seconds > watchdog.stall_seconds)
            if watchdog.progressed or not failures:
                failures, first_failure = 0, now
            failures += 1
            limit_seconds = self.policy.retry_seconds
            advice = "To wait longer, raise retry_seconds in storage_options."
            if budget_seconds is not None and budget_seconds < limit_seconds:
                limit_seconds, advice = budget_seconds, "It has never answered, so check the address."
            spent_seconds = now - first_failure
            if spent_seconds >= limit_seconds:
                raise StorageError(
                    f"{name}: gave up after {failures} attempt{'s' * (failures > 1)} in {spent_seconds:.1f} s. "
                    f"The last failure: {cause}. {advice}"
                )
            self._log_retry(name, cause, spent_seconds)
            ceiling = self.policy.backoff_seconds * min(2 ** min(failures - 1, 7), 100)
            wait_seconds = retry_after + self._random.uniform(ceiling / 2, ceiling)
            await asyncio.sleep(min(wait_seconds, limit_seconds - spent_seconds))
            self._counters.retries += 1

    def _log_retry(self, name: str, cause: str, spent_seconds: float) -> None:
        # An outage fails hundreds of requests at once. One line now and then is enough to explain the pause.
        if spent_seconds >= _WARN_AFTER_SECONDS and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 30
            log.warning("%s has been failing for %.0f s, still trying: %s", name, spent_seconds, cause)
        else:
            log.debug("%s: trying again: %s", name, cause)

    async def _run_attempt(self, attempt: Callable[[Watchdog], Awaitable[T]], watchdog: Watchdog) -> T:
        started = time.monotonic()
        watchdog.hedge_with = attempt if watchdog.size else None
        try:
            async with asyncio.timeout(None) as watchdog.scope:
                self._watchdogs.add(watchdog)
                if self._timer is None:
                    self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
                result = await attempt(watchdog)
            if watchdog.size:
                self._recent.append((time.monotonic() - started, watchdog.size))
            return result
        except TimeoutError:
            hedge = watchdog.hedge
            if hedge is not None and hedge.done() and hedge.exception() is None:
                result = hedge.result()
                return result
            raise TransientError(f"the server was silent for {watchdog.stall_seconds:g} s") from None
        finally:
            self._watchdogs.discard(watchdog)
            if watchdog.hedge is not None:
                await cancel_all([watchdog.hedge])

    def _tick(self) -> None:
        self._timer = None
        hedges = sum(watchdog.hedge is not None and not watchdog.hedge.done() for watchdog in self._watchdogs)
        for watchdog in self._watchdogs:
            for probe in watchdog.probes:
                probe()
            watchdog.age_seconds += self._tick_seconds
            is_idle = watchdog.activity == watchdog.last_activity
            watchdog.idle_seconds = watchdog.idle_seconds + self._tick_seconds if is_idle else 0.0
            watchdog.last_activity = watchdog.activity
            if watchdog.idle_seconds > watchdog.stall_seconds:
                self._interrupt(watchdog)
            elif watchdog.hedge_with is not None and hedges < _MAX_HEDGES and self._is_slow(watchdog):
                hedges += 1
                self._counters.hedges += 1
                watchdog.hedge = asyncio.create_task(self._hedge(watchdog, watchdog.hedge_with))
                watchdog.hedge_with = None
        if self._watchdogs:
            self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _is_slow(self, watchdog: Watchdog) -> bool:
        if watchdog.age_seconds <= self.policy.hedge_seconds:
            return False
        if len(self._recent) < _MIN_SAMPLES:
            return watchdog.idle_seconds > _SLOW_FACTOR * self.policy.hedge_seconds
        expected = sorted(seconds * max(1.0, watchdog.size / size) for seconds, size in self._recent)
        return watchdog.age_seconds > _SLOW_FACTOR * expected[len(expected) // 2]

    async def _hedge(self, watchdog: Watchdog, attempt: Callable[[Watchdog], Awaitable[T]]) -> T:
        result = await attempt(watchdog)
        self._interrupt(watchdog)
        return result

    def _interrupt(self, watchdog: Watchdog) -> None:
        if watchdog in self._watchdogs and not watchdog.scope.expired():
            watchdog.scope.reschedule(0)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
