"""Threads that receive and decrypt response bodies, in native code.

Python's ssl module returns to the interpreter for each 16 KiB record. That caps a process at what one core decrypts,
and at 3 MB/s beside a thread that keeps the GIL. A receiver thread needs no GIL, and wakes the loop once for a body.
"""

import _ssl
import asyncio
import contextlib
import os
import ssl
from collections.abc import Callable

from aiorecords._native import core
from aiorecords.runtime.requests import max_receivers
from aiorecords.runtime.threads import ThreadPool

if hasattr(_ssl, "__file__"):  # A Python with _ssl built in keeps its OpenSSL to itself.
    core.load_openssl(os.fsencode(_ssl.__file__), ssl.OPENSSL_VERSION_NUMBER, _ssl._SSLSocket)  # type: ignore[attr-defined]


class BodyTransfer:
    """One buffer that a thread is filling. Nothing else may use its socket until it is closed."""

    def __init__(self, thread: "_ReceiverThread", slot: int, on_bytes: Callable[[int], None]) -> None:
        self.count = 0
        self.ended = asyncio.Event()
        """The buffer is full, or the connection is lost."""
        self._is_open = True
        self._thread = thread
        self._slot = slot
        self._on_bytes = on_bytes

    def report_progress(self) -> None:
        if self._is_open:
            self._advance_to(self._thread.receiver.count(self._slot))

    def close(self) -> None:
        """The thread touches neither the buffer nor the socket after this returns."""
        if self._is_open:
            self._is_open = False
            del self._thread.transfers[self._slot]
            self._advance_to(self._thread.receiver.remove(self._slot))

    def _advance_to(self, count: int) -> None:
        gained, self.count = count - self.count, count
        if gained > 0:
            self._on_bytes(gained)


class _ReceiverThread:
    def __init__(self, pool: ThreadPool) -> None:
        self.receiver = core.Receiver()
        self.transfers: dict[int, BodyTransfer] = {}
        self._loop = asyncio.get_running_loop()
        pool.submit(self.receiver.run)
        self._loop.add_reader(self.receiver.fileno(), self._wake_waiters)

    def _wake_waiters(self) -> None:
        for slot in self.receiver.take_ended():
            self.transfers[slot].ended.set()

    def stop(self) -> None:
        self.receiver.stop()
        self._loop.remove_reader(self.receiver.fileno())
        for transfer in list(self.transfers.values()):
            transfer.close()
            transfer.ended.set()
        del self.receiver  # Its descriptors must not wait for the cycle collector.


class ReceiverPool:
    """Spreads transfers over threads. One is started when all are in use, up to a limit that follows the cores."""

    def __init__(self) -> None:
        self._pool = ThreadPool(max_receivers(), "receive")
        self._threads: list[_ReceiverThread] = []
        self._is_closed = False

    def start(
        self, socket: int, tls: object, buffer: memoryview, on_bytes: Callable[[int], None]
    ) -> BodyTransfer | None:
        """Begin to fill `buffer`, or return None if no thread can."""
        if self._is_closed:
            return None
        if len(self._threads) < self._pool.size and all(thread.transfers for thread in self._threads):
            with contextlib.suppress(OSError):  # Out of descriptors.
                self._threads.append(_ReceiverThread(self._pool))
        if not self._threads:
            return None
        # In turn among equals, so that the work is even also when few transfers overlap.
        thread = min(self._threads, key=lambda thread: len(thread.transfers))
        self._threads.remove(thread)
        self._threads.append(thread)
        if (slot := thread.receiver.add(socket, tls, buffer)) is None:
            return None
        transfer = thread.transfers[slot] = BodyTransfer(thread, slot, on_bytes)
        return transfer

    def close(self) -> None:
        """End the threads. Transfers that are still open end as if their connections were lost."""
        self._is_closed = True
        while self._threads:
            self._threads.pop().stop()
        self._pool.shutdown()
