"""The bounded buffer behind a `Queue`, shared by threads and by tasks on any event loop.

Each put and get is atomic, and is done by its own caller. A waiter is only woken to retry and is never sent an element,
so a wait that is cancelled or times out loses nothing.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from aiorecords.engine.channel import waker_of
from aiorecords.errors import QueueClosedError, QueueTimeoutError, WorkerError
from aiorecords.ops.queues.orders import QueueOrder

_WOULD_BLOCK: Any = object()

_STOP_EXCEPTIONS = (StopIteration, StopAsyncIteration, GeneratorExit, asyncio.CancelledError)
"""Raised in a consumer, these would end its loop or its task as if nothing were wrong."""

Waker = Callable[[], object]


class PutRequest(NamedTuple):
    """Add all of `entries`, each an element and its priority."""

    entries: list[tuple[Any, float]]


class GetRequest(NamedTuple):
    """Remove `min_count` to `max_count` elements, or fewer from a closed queue, and return `combine(elements)`."""

    min_count: int
    max_count: int
    combine: Callable[[list[Any]], Any]


class BoundedBuffer:
    def __init__(self, order: QueueOrder, capacity: int, min_after_dequeue: int) -> None:
        self.capacity = capacity
        self.min_after_dequeue = min_after_dequeue
        self.is_closed = False
        self.error: BaseException | None = None
        self.is_error_delivered = False
        self.feeding_loops: list[asyncio.AbstractEventLoop] = []
        """Users' event loops that producers run on. A blocking get on one of them would deadlock."""
        self._order = order
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._putters: dict[Waker, int] = {}
        self._getters: dict[Waker, int] = {}
        """The waiting gets, each with the size that the buffer must reach to satisfy it."""
        self._producers = 0
        self._on_close: list[Waker] = []

    def __len__(self) -> int:
        with self._lock:
            return len(self._order)

    def wait_blocking(self, request: PutRequest | GetRequest, timeout_seconds: float | None) -> Any:
        deadline = _deadline(timeout_seconds)
        while True:
            signal = threading.Lock()
            signal.acquire()
            try:
                if (result := self._attempt(request, signal.release)) is not _WOULD_BLOCK:
                    return result
                is_untimed_get = deadline is None and isinstance(request, GetRequest)
                if is_untimed_get and asyncio._get_running_loop() in self.feeding_loops:
                    raise WorkerError(
                        "This queue's producers run on this event loop, so a blocking get would deadlock. "
                        "Use aget() or async for, or start them with feed() rather than afeed()."
                    )
                seconds = self._seconds_left(request, deadline)
                signal.acquire(timeout=-1 if seconds is None else min(seconds, threading.TIMEOUT_MAX))
            finally:
                self._remove_waiter(signal.release)

    async def wait(self, request: PutRequest | GetRequest, timeout_seconds: float | None) -> Any:
        """Carry out `request` as soon as it is possible, and return its result."""
        deadline = _deadline(timeout_seconds)
        while True:
            signal = asyncio.get_running_loop().create_future()
            wake = waker_of(signal)
            try:
                if (result := self._attempt(request, wake)) is not _WOULD_BLOCK:
                    return result
                seconds = self._seconds_left(request, deadline)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await signal
            finally:
                self._remove_waiter(wake)

    def close(self, error: BaseException | None = None) -> None:
        """Wake every waiter and run the `on_close` callbacks. Later calls do nothing."""
        if isinstance(error, _STOP_EXCEPTIONS):
            cause = error
            error = WorkerError(f"A producer was stopped by {type(cause).__name__} before its data ended.")
            error.__cause__ = cause
        with self._lock:
            if self.is_closed:
                return
            self.error, self.is_closed = error, True
            _wake(self._putters)
            _wake(self._getters)
            callbacks, self._on_close = self._on_close, []
        for callback in callbacks:
            callback()

    def add_producers(self, count: int) -> None:
        with self._lock:
            if self.is_closed:
                raise QueueClosedError("The queue is closed, so it cannot be fed. Make a new one.")
            self._producers += count

    def add_feeding_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            self.feeding_loops.append(loop)
            _wake(self._getters)  # One may be blocking that loop already.

    def remove_producer(self) -> None:
        with self._lock:
            self._producers -= 1
            was_last = not self._producers
        if was_last:
            self.close()

    def on_close(self, callback: Waker) -> None:
        with self._lock:
            if not self.is_closed:
                return self._on_close.append(callback)
        callback()

    def _attempt(self, request: PutRequest | GetRequest, wake: Waker) -> Any:
        """Return the result of `request`, or `_WOULD_BLOCK` after registering `wake` to signal a retry."""
        if os.getpid() != self._pid:
            raise WorkerError("A Queue cannot be used in a forked child. Use a multiprocessing queue.")
        with self._lock:
            return self._put(request, wake) if isinstance(request, PutRequest) else self._get(request, wake)

    def _put(self, request: PutRequest, wake: Waker) -> Any:
        if self.is_closed:
            raise QueueClosedError("The queue is closed, so nothing was put.")
        size, count = len(self._order), len(request.entries)
        # With too few elements for a get and too little room for this put, each would wait for the other.
        would_deadlock = size <= self.min_after_dequeue or any(size < needed for needed in self._getters.values())
        if count and size + count > self.capacity and not would_deadlock:
            self._putters[wake] = count
            return _WOULD_BLOCK
        for element, priority in request.entries:
            self._order.add(element, priority)
        _wake(self._getters, size + count)
        return None

    def _get(self, request: GetRequest, wake: Waker) -> Any:
        size = len(self._order)
        if self.is_closed and not size:
            self.is_error_delivered = True
            raise QueueClosedError("The queue is closed and empty.") if self.error is None else self.error
        if not self.is_closed and size < self.min_after_dequeue + request.min_count:
            self._getters[wake] = self.min_after_dequeue + request.min_count
            _wake(self._putters)
            return _WOULD_BLOCK
        available = size if self.is_closed else size - self.min_after_dequeue
        result = self._order.take(min(request.max_count, available), request.combine)
        _wake(self._putters)
        return result

    def _remove_waiter(self, wake: Waker) -> None:
        if wake in self._putters or wake in self._getters:
            with self._lock:
                self._putters.pop(wake, None)
                self._getters.pop(wake, None)

    def _seconds_left(self, request: PutRequest | GetRequest, deadline: float | None) -> float | None:
        if deadline is None:
            return None
        if (seconds := deadline - time.monotonic()) > 0:
            return seconds
        occupancy = f"it holds {len(self)} of {self.capacity}"
        if isinstance(request, PutRequest):
            raise QueueTimeoutError(f"The queue had no room for {len(request.entries)} more in time: {occupancy}.")
        reserved = f" and keeps min_after_dequeue={self.min_after_dequeue}" if self.min_after_dequeue else ""
        raise QueueTimeoutError(f"The queue could not supply {request.min_count} in time: {occupancy}{reserved}.")


def _wake(waiters: dict[Waker, int], up_to: int | None = None) -> None:
    for wake, count in list(waiters.items()):
        if up_to is None or count <= up_to:
            del waiters[wake]
            wake()


def _deadline(timeout_seconds: float | None) -> float | None:
    return None if timeout_seconds is None else time.monotonic() + timeout_seconds
