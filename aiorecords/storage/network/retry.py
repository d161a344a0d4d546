"""The one policy for passing faults: when to try again, when a request has stalled, and when to send a second.

One timer watches all requests, so a chunk of data costs an addition and no timer of its own. The watch counts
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
_MIN_PEERS = 4
_MAX_HEDGES = 8
_WARN_AFTER_SECONDS = 10.0

log = getLogger("aiorecords.storage")


@dataclass(frozen=True, slots=True)
class Policy:
    retry_seconds: float = 300.0
    """How long a request may keep failing without gaining a byte."""
    stall_seconds: float = 20.0
    """How long a connection may stay silent."""
    backoff_seconds: float = 0.1
    """The first wait. It doubles up to a hundred times this."""
    hedge_seconds: float = 1.0
    """The least age at which a slow range is asked for a second time."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Policy":
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})


class Fault(Exception):
    """An attempt failed in a way that may pass. The message holds no secret."""

    def __init__(self, cause: str, *, wait_seconds: float = 0.0, patience_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.wait_seconds = wait_seconds
        """What the server asked for with Retry-After."""
        self.patience_seconds = patience_seconds
        """A shorter budget, for what is more likely a wrong address than an outage."""


class Watch:
    """What an attempt tells the policy."""

    def __init__(self, size: int, stall_seconds: float) -> None:
        self.activity = 0
        """Add to it whenever bytes move."""
        self.gained = False
        """Set it once there are bytes that the next attempt need not fetch again."""
        self.size = size
        """The bytes of a range that may be asked for twice, or 0."""
        self.stall_seconds = stall_seconds
        self.seen = 0
        """`activity` at the last tick."""
        self.idle_seconds = self.age_seconds = 0.0
        self.scope: asyncio.Timeout
        self.on_slow: Callable[[Watch], Awaitable[Any]] | None = None
        self.hedge: asyncio.Task[Any] | None = None


class Retrier:
    def __init__(self, policy: Policy, counters: StorageCounters) -> None:
        self.policy = policy
        self._counters = counters
        self._tick_seconds = min(0.25, policy.stall_seconds / 4, policy.hedge_seconds / 4)
        self._watches: set[Watch] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._peers: deque[tuple[float, int]] = deque(maxlen=64)
        self._random = random.Random()  # Not the global one, whose sequence the user may have seeded.
        self._quiet_until = 0.0

    async def run(self, name: str, attempt: Callable[[Watch], Awaitable[T]], *, hedge_bytes: int = 0) -> T:
        """Call `attempt` until it raises no `Fault`. With `hedge_bytes`, two calls may run at once."""
        failures, stalls, first_failure = 0, 0, 0.0
        while True:
            # Silence may be honest work, such as a large copy, so each stall in a row is given longer.
            watch = Watch(hedge_bytes, self.policy.stall_seconds * 2 ** min(stalls, 3))
            try:
                return await self._watched(attempt, watch)
            except Fault as fault:
                cause, asked_seconds, patience_seconds = str(fault), fault.wait_seconds, fault.patience_seconds
            now = time.monotonic()
            stalls = 0 if watch.gained else stalls + (watch.idle_seconds > watch.stall_seconds)
            if watch.gained or not failures:
                failures, first_failure = 0, now
            failures += 1
            budget_seconds = self.policy.retry_seconds
            advice = "To wait longer, raise retry_seconds in storage_options."
            if patience_seconds is not None and patience_seconds < budget_seconds:
                budget_seconds, advice = patience_seconds, "It has never answered, so check the address."
            spent_seconds = now - first_failure
            if spent_seconds >= budget_seconds:
                raise StorageError(
                    f"{name}: gave up after {failures} attempt{'s' * (failures > 1)} in {spent_seconds:.1f} s. "
                    f"The last failure: {cause}. {advice}"
                )
            self._report(name, cause, spent_seconds)
            ceiling = self.policy.backoff_seconds * min(2 ** min(failures - 1, 7), 100)
            wait_seconds = asked_seconds + self._random.uniform(ceiling / 2, ceiling)
            await asyncio.sleep(min(wait_seconds, budget_seconds - spent_seconds))
            self._counters.retries += 1

    def _report(self, name: str, cause: str, spent_seconds: float) -> None:
        # An outage fails hundreds of requests at once. One line now and then is enough to explain the pause.
        if spent_seconds >= _WARN_AFTER_SECONDS and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 30
            log.warning("%s has been failing for %.0f s, still trying: %s", name, spent_seconds, cause)
        else:
            log.debug("%s: trying again: %s", name, cause)

    async def _watched(self, attempt: Callable[[Watch], Awaitable[T]], watch: Watch) -> T:
        started = time.monotonic()
        watch.on_slow = attempt if watch.size else None
        try:
            async with asyncio.timeout(None) as watch.scope:
                self._watches.add(watch)
                if self._timer is None:
                    self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
                result = await attempt(watch)
            if watch.size:
                self._peers.append((time.monotonic() - started, watch.size))
            return result
        except TimeoutError:
            hedge = watch.hedge
            if hedge is not None and hedge.done() and hedge.exception() is None:
                result = hedge.result()
                return result
            raise Fault(f"the server was silent for {watch.stall_seconds:g} s") from None
        finally:
            self._watches.discard(watch)
            if watch.hedge is not None:
                await cancel_all([watch.hedge])

    def _tick(self) -> None:
        self._timer = None
        hedges = sum(watch.hedge is not None and not watch.hedge.done() for watch in self._watches)
        for watch in self._watches:
            watch.age_seconds += self._tick_seconds
            watch.idle_seconds = watch.idle_seconds + self._tick_seconds if watch.activity == watch.seen else 0.0
            watch.seen = watch.activity
            if watch.idle_seconds > watch.stall_seconds:
                self._interrupt(watch)
            elif watch.on_slow is not None and hedges < _MAX_HEDGES and self._is_slow(watch):
                hedges += 1
                self._counters.hedges += 1
                watch.hedge = asyncio.create_task(self._race(watch, watch.on_slow))
                watch.on_slow = None
        if self._watches:
            self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _is_slow(self, watch: Watch) -> bool:
        if watch.age_seconds <= self.policy.hedge_seconds:
            return False
        if len(self._peers) < _MIN_PEERS:
            return watch.idle_seconds > _SLOW_FACTOR * self.policy.hedge_seconds
        expected = sorted(seconds * max(1.0, watch.size / size) for seconds, size in self._peers)
        return watch.age_seconds > _SLOW_FACTOR * expected[len(expected) // 2]

    async def _race(self, watch: Watch, attempt: Callable[[Watch], Awaitable[T]]) -> T:
        result = await attempt(watch)
        self._interrupt(watch)
        return result

    def _interrupt(self, watch: Watch) -> None:
        if watch in self._watches and not watch.scope.expired():
            watch.scope.reschedule(0)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
