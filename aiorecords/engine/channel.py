"""A bounded queue between one producer and its consumer, each of which may be a thread or a task on any loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from aiorecords.runtime.threads import post

T = TypeVar("T")

HOLD_STEP_BYTES = 64 << 10
"""Small entries are reported together, since a generator may put a million in a second."""


class Channel(Generic[T]):
    """Full at `max_count` entries or `max_bytes`. Waiting takes nothing out, so a cancelled wait loses nothing.

    `hold` is told how the bytes inside change.
    """

    def __init__(self, max_count: int, max_bytes: int, hold: Callable[[int], None]) -> None:
        self._hold = hold
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._entries: deque[tuple[T, int]] = deque()
        self._nbytes = self._held_bytes = 0
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], object]] = []
        self._is_asked = False
        self.is_closed = False
        self.error: BaseException | None = None

    def has_room(self) -> bool:
        return (
            self.is_closed
            or not self._entries
            or (len(self._entries) < self._max_count and self._nbytes < self._max_bytes)
        )

    def is_ready(self) -> bool:
        """Whether there is an entry to take, or never will be."""
        return self.is_closed or bool(self._entries)

    def is_wanted(self) -> bool:
        """Whether the consumer has asked for an entry that is not there yet."""
        return self.is_closed or self._is_asked

    def ask(self) -> None:
        with self._lock:
            self._is_asked = not self._entries
            self._wake()

    def put(self, entry: T, nbytes: int) -> None:
        with self._lock:
            if not self.is_closed:
                self._entries.append((entry, nbytes))
                self._is_asked = False
                self._count(nbytes)
                self._wake()

    def peek(self) -> T | None:
        with self._lock:
            return self._entries[0][0] if self._entries else None

    def take(self) -> T | None:
        """The oldest entry, if there is one."""
        with self._lock:
            if not self._entries:
                return None
            entry, nbytes = self._entries.popleft()
            self._count(-nbytes)
            self._wake()
            return entry

    def take_all(self) -> list[T]:
        return self.take_sized()[0]

    def take_sized(self) -> tuple[list[T], int]:
        """All the entries, and their size."""
        with self._lock:
            entries, nbytes = [entry for entry, _ in self._entries], self._nbytes
            self._entries.clear()
            self._count(-nbytes)
            self._wake()
            return entries, nbytes

    def close(self, error: BaseException | None = None) -> None:
        """Accept no more. What is inside can still be taken, and `error` comes after it."""
        with self._lock:
            if not self.is_closed:
                self.error = error
                self.is_closed = True
                self._wake()

    def discard(self) -> None:
        """Close, and drop what is inside."""
        self.close()
        self.take_all()

    def block_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            signal = threading.Lock()
            signal.acquire()
            if self._add_waker(condition, signal.release):
                signal.acquire()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            signal = asyncio.get_running_loop().create_future()
            if self._add_waker(condition, waker_of(signal)):
                await signal

    def _count(self, nbytes: int) -> None:
        self._nbytes += nbytes
        if (change := self._nbytes - self._held_bytes) < 0 or change >= HOLD_STEP_BYTES:
            self._held_bytes = self._nbytes
            self._hold(change)

    def _add_waker(self, condition: Callable[[], bool], waker: Callable[[], object]) -> bool:
        with self._lock:
            if condition():
                return False
            self._wakers.append(waker)
            return True

    def _wake(self) -> None:
        while self._wakers:
            self._wakers.pop()()


def waker_of(signal: asyncio.Future[None]) -> Callable[[], object]:
    """A function that completes `signal` from any thread, unless its waiter is gone."""

    def resolve() -> None:
        if not signal.done():
            signal.set_result(None)

    return lambda: post(signal.get_loop(), resolve)
