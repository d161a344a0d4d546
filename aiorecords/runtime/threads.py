"""A thread pool that a stuck call cannot keep alive.

The standard executor is joined at interpreter exit, so one call that never returns would hang the process.
"""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

STUCK_SECONDS = 5.0

_Job = tuple[Future[Any], Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class ThreadPool(Executor):
    """Runs calls in the order given on up to `size` daemon threads, each started when first needed."""

    def __init__(self, size: int, name: str) -> None:
        self.size = size
        self._name = name
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._unfinished = 0
        self._closed = False
        self._cancelling = False

    @property
    def has_ended(self) -> bool:
        return self._closed and not any(thread.is_alive() for thread in self._threads)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                raise RuntimeError("the thread pool is closed")
            self._unfinished += 1
            self._jobs.put((future, fn, args, kwargs))
            if len(self._threads) < min(self.size, self._unfinished):
                name = f"aiorecords-{self._name}-{len(self._threads)}"
                thread = threading.Thread(target=self._serve, name=name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the threads. One that is still inside a call after `STUCK_SECONDS` is left behind."""
        with self._lock:
            self._closed = True
            self._cancelling |= cancel_futures
            for _ in self._threads:
                self._jobs.put(None)
        if wait:
            deadline = time.monotonic() + STUCK_SECONDS
            for thread in self._threads:
                if thread is not threading.current_thread():
                    thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._run(*job)
            del job  # An idle thread must not pin its last buffers.
            with self._lock:
                self._unfinished -= 1

    def _run(self, future: Future[Any], fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._cancelling:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
