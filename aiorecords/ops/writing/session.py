"""One run of a writer. The caller encodes a piece while the piece before it is compressed and stored elsewhere.

The logic is blocking code. The awaitable forms run it on a thread, one call after another, except for small records.
Once records may have been lost, by a failure or an interruption, nothing can be published any more.
"""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from aiorecords.errors import ArgumentTypeError, StorageError
from aiorecords.formats.example.encode import PIECE_BYTES, encode_example, frame_columns
from aiorecords.formats.records import Records
from aiorecords.formats.tfrecord.framing import Framed, frame, joined
from aiorecords.ops.writing.sinks import Sink
from aiorecords.runtime.threads import STUCK_SECONDS, ThreadPool
from aiorecords.storage.background import Background
from aiorecords.storage.client import Storage
from aiorecords.storage.tasks import retrieve

T = TypeVar("T")

_OVERHEAD_BYTES = 100  # of a record that waits in a list
_PIECE_OVERHEAD_BYTES = 500
_SMALL_VALUES = 20_000  # Encoding this many takes less than a millisecond, so it may happen on the caller's loop.
_RECORDS_PER_TURN = 32


class Session:
    def __init__(self, name: str, sink: Sink, storage_options: Mapping[str, Any] | None) -> None:
        self._name = name
        self._sink = sink
        self._background = Background(storage_options)
        self._helper = ThreadPool(1, "write")
        self._finalizer = weakref.finalize(self, _drop_unclosed, name, self._background, self._helper)
        self._lock = threading.Lock()
        self._framed: list[Framed] = []
        self._waiting: list[bytes] = []  # They come after those that are framed.
        self._waiting_bytes = 0
        self._calls: set[asyncio.Future[Any]] = set()
        self._direct_count = 0
        self._has_failed = False
        self._is_closed = self._has_ended = False
        self._steps = _Steps(self._background, sink)
        self._last: Future[Any] = self._background.submit(self._steps.open)

    def write(self, record: object) -> None:
        payload = _payload(record)
        with self._lock:
            if self._add(payload):
                self._send()

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        pieces = frame_columns(columns)
        with self._lock:
            self._check_open()
            with self._failing_for_good():
                self._frame_waiting()
                for piece in pieces:
                    self._framed.append(piece)
                    self._waiting_bytes += len(piece.data) + _PIECE_OVERHEAD_BYTES
                    if self._waiting_bytes >= PIECE_BYTES:
                        self._send()

    def write_all(self, items: Iterable[Any], batched: bool) -> None:
        write: Callable[[Any], None] = self.write_batch if batched else self.write
        iterator = iter(items)
        try:
            for item in iterator:
                write(item)
        finally:
            if iterator is not items and hasattr(iterator, "close"):
                iterator.close()

    def flush(self) -> None:
        """Wait until the sink has taken every record."""
        with self._lock:
            self._send()
            with self._failing_for_good():
                self._last.result()

    def commit(self) -> list[str]:
        """Publish. Follow with `end` or `aend`, whatever happens."""
        with self._lock:
            if self._is_closed and not self._has_failed:
                return []
            self._send()
            with self._failing_for_good():
                self._last.result()
                self._is_closed = True
                return self._background.call(self._steps.commit)

    def end(self) -> None:
        """Drop all that is not published, and stop the threads."""
        self._finalizer.detach()
        self._is_closed = self._has_ended = True
        self._background.close()
        self._helper.shutdown()
        self._has_failed = False

    def _check_open(self) -> None:
        if self._has_failed:
            raise StorageError(f"{self._name} was not written, since an earlier write failed or was interrupted.")
        if self._is_closed:
            raise StorageError(f"The writer of {self._name} is closed.")

    def _add(self, payload: bytes) -> bool:
        """Returns whether enough records wait to be sent."""
        self._check_open()
        self._waiting.append(payload)
        self._waiting_bytes += len(payload) + _OVERHEAD_BYTES
        return self._waiting_bytes >= PIECE_BYTES

    def _frame_waiting(self) -> None:
        if self._waiting:
            self._framed.append(frame(Records.of(self._waiting)))
            self._waiting = []

    def _send(self) -> None:
        """Hand all that waits to the sink as one piece: a hand-over costs as much as writing a megabyte."""
        self._check_open()
        with self._failing_for_good():
            self._frame_waiting()
            if self._framed:
                sink, piece = self._sink, joined(self._framed)
                self._framed, self._waiting_bytes = [], 0
                self._last.result()
                self._last = self._background.submit(lambda _: sink.write(piece))

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._has_failed = True
            self._finalizer.detach()
            self._background.stop()
            raise

    async def off_loop(self, fn: Callable[..., T], *args: Any) -> T:
        """Run one of the blocking methods."""
        if self._has_ended:
            return fn(*args)  # There is no thread any more, and nothing to wait for.
        call = self._helper.call(fn, *args)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        call.add_done_callback(retrieve)
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            with self._failing_for_good():
                raise

    async def awrite(self, record: object) -> None:
        # Behind any call that is under way, so that records keep the order in which they were given.
        if self._calls or self._waiting_bytes >= PIECE_BYTES or not _is_small(record):
            return await self.off_loop(self.write, record)
        payload = _payload(record)
        if not self._lock.acquire(blocking=False):
            return await self.off_loop(self.write, payload)
        try:
            self._add(payload)
        finally:
            self._lock.release()
        self._direct_count += 1
        if self._direct_count % _RECORDS_PER_TURN == 0:
            await asyncio.sleep(0)

    async def awrite_all(self, items: Iterable[Any] | AsyncIterable[Any], batched: bool) -> None:
        if not isinstance(items, AsyncIterable):
            return await self.off_loop(self.write_all, items, batched)
        iterator = aiter(items)
        try:
            async for item in iterator:
                await (self.off_loop(self.write_batch, item) if batched else self.awrite(item))
        finally:
            if iterator is not items and hasattr(iterator, "aclose"):
                await iterator.aclose()

    async def aend(self) -> None:
        self._finalizer.detach()
        self._is_closed = self._has_ended = True
        try:
            await self._background.aclose()
            if self._calls:
                await asyncio.wait(self._calls, timeout=STUCK_SECONDS)
        finally:
            self._helper.shutdown(wait=not self._calls)
        self._has_failed = False


class _Steps:
    """The ends of a sink's life, on the storage's loop. They hold no reference to the session, which may be dropped."""

    def __init__(self, background: Background, sink: Sink) -> None:
        self._cleanup = background.cleanup
        self._sink = sink

    async def open(self, storage: Storage) -> None:
        pool = ThreadPool(1, "compress")
        self._cleanup.callback(pool.shutdown)
        self._cleanup.push_async_callback(self._sink.discard)
        await self._sink.open(storage, pool)

    def commit(self, _: Storage) -> Awaitable[list[str]]:
        # Once begun it runs to its end, since half of it could have replaced half of the old files.
        task = asyncio.create_task(self._sink.commit())
        self._cleanup.push_async_callback(lambda: asyncio.gather(task, return_exceptions=True))
        return asyncio.shield(task)


def _drop_unclosed(name: str, background: Background, helper: ThreadPool) -> None:
    background.drop(name)
    helper.shutdown(wait=False)


def _payload(record: Any) -> bytes:
    if type(record) is bytes:
        return record
    if isinstance(record, Mapping):
        return encode_example(record)
    if isinstance(record, bytes | bytearray | memoryview):
        return bytes(record)
    if hasattr(record, "SerializeToString"):
        return bytes(record.SerializeToString())
    hint = " Encode it first." if isinstance(record, str) else ""
    raise ArgumentTypeError(
        f"a record must be bytes, a dict of features or a protobuf message, not {type(record).__name__}.{hint}"
    )


def _is_small(record: object) -> bool:
    if not isinstance(record, dict):
        return type(record) is bytes
    count = 0
    for value in record.values():
        if isinstance(value, bytes | str):
            count += len(value) // 64
        elif type(value) is list and (not value or isinstance(value[0], int | float)):
            count += len(value)
        elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            count += value.nbytes // 8
        elif not isinstance(value, int | float):
            return False
    return count < _SMALL_VALUES
