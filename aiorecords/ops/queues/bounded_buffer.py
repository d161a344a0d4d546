"""The inside of a queue, shared by threads and by tasks on any loops.

Each put and take happens whole, in one step of its caller. A waiter is only told to try again and is never handed
anything, so a wait that is cancelled or runs out loses nothing.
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
from aiorecords.ops.queues.orders import Order

_LATER: Any = object()

_ENDINGS = (StopIteration, StopAsyncIteration, GeneratorExit, asyncio.CancelledError)
"""Raised in a consumer, these would end its loop or its task as if nothing were wrong."""

Waker = Callable[[], object]


class PutRequest(NamedTuple):
    entries: list[tuple[Any, float]]


class GetRequest(NamedTuple):
    """At least `least` elements unless the queue is closed, and at most `most`. The result is `finish` of them."""

    least: int
    most: int
    finish: Callable[[list[Any]], Any]


class BoundedBuffer:
    def __init__(self, order: Order, capacity: int, reserve: int) -> None:
        """`reserve` elements stay inside until it is closed."""
        self.capacity = capacity
        self.reserve = reserve
        self.is_closed = False
        self.error: BaseException | None = None
        self.is_error_seen = False
        self.feeding_loops: list[asyncio.AbstractEventLoop] = []
        """Users' loops that producers run on. Blocking one of them to wait for an element would wait for ever."""
        self._order = order
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._putters: dict[Waker, int] = {}
        self._takers: dict[Waker, int] = {}
        """With how many elements each waits for."""
        self._producers = 0
        self._on_close: list[Waker] = []

    def __len__(self) -> int:
        with self._lock:
            return len(self._order)

    def block(self, request: PutRequest | GetRequest, timeout_seconds: float | None) -> Any:
        deadline = _deadline(timeout_seconds)
        while True:
            signal = threading.Lock()
            signal.acquire()
            try:
                if (result := self._attempt(request, signal.release)) is not _LATER:
                    return result
                if (
                    deadline is None
                    and isinstance(request, GetRequest)
                    and asyncio._get_running_loop() in self.feeding_loops
                ):
                    raise WorkerError(
                        "This queue's producers run on this event loop, so a blocking get would wait for ever. "
                        "Use aget() or async for, or start them with feed() rather than afeed()."
                    )
                left = self._left(request, deadline)
                signal.acquire(timeout=-1 if left is None else min(left, threading.TIMEOUT_MAX))
            finally:
                self._withdraw(signal.release)

    async def wait(self, request: PutRequest | GetRequest, timeout_seconds: float | None) -> Any:
        deadline = _deadline(timeout_seconds)
        while True:
            signal = asyncio.get_running_loop().create_future()
            wake = waker_of(signal)
            try:
                if (result := self._attempt(request, wake)) is not _LATER:
                    return result
                left = self._left(request, deadline)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await signal
            finally:
                self._withdraw(wake)

    def close(self, error: BaseException | None = None) -> None:
        """Only the first call counts."""
        if isinstance(error, _ENDINGS):
            cause = error
            error = WorkerError(f"A producer was stopped by {type(cause).__name__} before its data ended.")
            error.__cause__ = cause
        with self._lock:
            if self.is_closed:
                return
            self.error, self.is_closed = error, True
            _wake(self._putters)
            _wake(self._takers)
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
            _wake(self._takers)  # One may be blocking that loop already.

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
        """Its result, or `_LATER`, and then `wake` is called when it is worth another try."""
        if os.getpid() != self._pid:
            raise WorkerError("A Queue serves one process, and this is a forked child. Use a multiprocessing queue.")
        with self._lock:
            return self._put(request, wake) if isinstance(request, PutRequest) else self._take(request, wake)

    def _put(self, request: PutRequest, wake: Waker) -> Any:
        if self.is_closed:
            raise QueueClosedError("The queue is closed, so nothing was put.")
        size, count = len(self._order), len(request.entries)
        # With too few inside for a taker, and too little room for this put, each would wait for the other.
        is_needed = size <= self.reserve or any(size < need for need in self._takers.values())
        if count and size + count > self.capacity and not is_needed:
            self._putters[wake] = count
            return _LATER
        for element, priority in request.entries:
            self._order.add(element, priority)
        _wake(self._takers, size + count)
        return None

    def _take(self, request: GetRequest, wake: Waker) -> Any:
        size = len(self._order)
        if self.is_closed and not size:
            self.is_error_seen = True
            raise QueueClosedError("The queue is closed and empty.") if self.error is None else self.error
        if not self.is_closed and size < self.reserve + request.least:
            self._takers[wake] = self.reserve + request.least
            _wake(self._putters)
            return _LATER
        result = self._order.take(min(request.most, size if self.is_closed else size - self.reserve), request.finish)
        _wake(self._putters)
        return result

    def _withdraw(self, wake: Waker) -> None:
        if wake in self._putters or wake in self._takers:
            with self._lock:
                self._putters.pop(wake, None)
                self._takers.pop(wake, None)

    def _left(self, request: PutRequest | GetRequest, deadline: float | None) -> float | None:
        if deadline is None:
            return None
        if (left := deadline - time.monotonic()) > 0:
            return left
        holds = f"it holds {len(self)} of {self.capacity}"
        if isinstance(request, PutRequest):
            raise QueueTimeoutError(f"The queue had no room for {len(request.entries)} more in time: {holds}.")
        keeps = f" and keeps min_after_dequeue={self.reserve}" if self.reserve else ""
        raise QueueTimeoutError(f"The queue could not give {request.least} in time: {holds}{keeps}.")


def _wake(waiters: dict[Waker, int], up_to: int | None = None) -> None:
    for wake, count in list(waiters.items()):
        if up_to is None or count <= up_to:
            del waiters[wake]
            wake()


def _deadline(timeout_seconds: float | None) -> float | None:
    return None if timeout_seconds is None else time.monotonic() + timeout_seconds
