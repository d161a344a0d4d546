"""Credentials that stay fresh. Finding and refreshing them blocks, so it happens on a thread, once for all waiters."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from aiorecords.errors import AccessError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.tasks import SharedCall

T = TypeVar("T")


class Credentials(ABC, Generic[T]):
    def __init__(self, pool: ThreadPool) -> None:
        self._value: T | None = None
        self._good_until = -math.inf
        self._lock = threading.Lock()
        self._refresh = SharedCall(pool, lambda: self._update(anew=False))
        self._replace = SharedCall(pool, lambda: self._update(anew=True))

    async def get(self) -> T:
        if self._value is not None and time.monotonic() < self._good_until:
            return self._value
        return await self._refresh()

    async def renew(self, refused: T) -> bool:
        """After a store has refused credentials, say whether there are others to try."""
        try:
            return self._value != refused or await self._replace() != refused
        except AccessError:
            return False

    def _update(self, *, anew: bool) -> T:
        with self._lock:
            value, life_seconds = self._fetch(anew=anew)
            # The libraries refresh well before expiry, but only when they are asked.
            self._value, self._good_until = value, time.monotonic() + min(60.0, life_seconds / 2)
            return value

    @abstractmethod
    def _fetch(self, *, anew: bool) -> tuple[T, float]:
        """The credentials and their remaining life. With `anew`, the last ones were refused."""


def scrub(text: str, secrets: Iterable[object]) -> str:
    """`text`, which someone else wrote, without any of `secrets`."""
    for secret in secrets:
        if isinstance(secret, Mapping):
            text = scrub(text, secret.values())
        elif isinstance(secret, str) and len(secret) >= 4:
            text = text.replace(secret, "***")
    return text
