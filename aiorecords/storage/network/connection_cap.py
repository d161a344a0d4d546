"""One cap on the connections of the whole process, idle ones included, shared among its event loops."""

import asyncio
import os
import threading
from collections.abc import Callable

from aiorecords.runtime.requests import max_requests
from aiorecords.runtime.threads import post
from aiorecords.storage.network.gate import Gate

_lock = threading.Lock()
_shares: list["ConnectionShare"] = []


class ConnectionShare(Gate):
    """The part of the cap that one connection pool holds. It may take all, and yields an even part to each other pool.

    `trim(count)` must close the pool's idle connections while more than `count` are open, and return how many are.
    """

    def __init__(self, trim: Callable[[int], int]) -> None:
        super().__init__()
        self.paused = 0
        """Active connections whose stream is waiting for its reader."""
        self._held = 0
        self._trim = trim
        self._cap = max_requests()
        self._loop = asyncio.get_running_loop()
        self._is_review_due = False
        with _lock:
            _shares.append(self)

    def leave(self, nbytes: int = 0) -> None:
        super().leave()
        if self._held > self._cap or any(share._waiters for share in _shares.copy() if share is not self):
            self.review_soon()

    def make_room(self) -> None:
        """For a new connection, which `trim` already counts. Idle ones to other hosts stay if the cap allows."""
        wanted = self._trim(self._cap)
        with _lock:
            self._held = max(self._held, min(wanted, self._allowance()))
        self._trim(self._held)

    def close(self) -> None:
        with _lock:
            if self in _shares:
                _shares.remove(self)
        _wake_waiters()

    def review_soon(self) -> None:
        """Give up connections that others are owed, and admit what can be. Any thread may call this."""
        if not self._is_review_due:
            self._is_review_due = True
            post(self._loop, self._review)

    def _review(self) -> None:
        self._is_review_due = False
        with _lock:
            allowance = self._allowance()
        before, self._held = self._held, min(self._held, max(self.active, self._trim(max(self.active, allowance))))
        if self._held < before:
            _wake_waiters()
        self._admit()

    def _on_wait(self) -> None:
        for share in _shares.copy():
            share.review_soon()

    def _take_room(self, nbytes: int) -> bool:
        with _lock:
            # Paused streams may be waiting for what this request brings, so one request can always run.
            if has_room := self.active <= self.paused or self.active < self._allowance():
                self._held = max(self._held, self.active + 1)
        return has_room

    def _allowance(self) -> int:
        others = [share for share in _shares if share is not self]
        even = self._cap // (len(others) + 1)
        room = self._cap - sum(share._held for share in others)
        owed = sum(max(0, min(share.active + len(share._waiters), even) - share._held) for share in others)
        return max(min(room, even), room - owed)


def _wake_waiters() -> None:
    for share in _shares.copy():
        if share._waiters:
            share.review_soon()


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _shares.clear()


os.register_at_fork(after_in_child=_forget_parent)
