"""Buffering a writer's records. The caller encodes one block while the previous one is compressed and uploaded.

The logic is blocking code. The async methods run it on a thread, one call at a time, except for small records.
Once a failure or an interruption may have lost records, the output can no longer be committed.
"""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import numpy as np

from aiorecords.errors import ArgumentTypeError, StorageError
from aiorecords.formats.example.encode import FRAME_CHUNK_BYTES, encode_example, frame_columns
from aiorecords.formats.records import Records
from aiorecords.formats.tfrecord.framing import Framed, concat_framed, frame
from aiorecords.ops.writing.sinks import Sink
from aiorecords.runtime.threads import STUCK_SECONDS, ThreadPool
from aiorecords.storage.background import BackgroundStorage
from aiorecords.storage.client import Storage
from aiorecords.storage.tasks import suppress_unretrieved

T = TypeVar("T")

_RECORD_OVERHEAD_BYTES = 100  # of a buffered record
_BLOCK_OVERHEAD_BYTES = 500
_SMALL_VALUES = 20_000  # Encoding this many takes less than a millisecond, so it may happen on the caller's loop.
_RECORDS_PER_YIELD = 32


class WriteSession:
    def __init__(self, sink: Sink, storage_options: Mapping[str, Any] | None) -> None:
        self.name = sink.name
        self._sink = sink
        self._background = BackgroundStorage(storage_options)
        self._thread_pool = ThreadPool(1, "write")
        self._finalizer = weakref.finalize(self, _drop_unclosed, self.name, self._background, self._thread_pool)
        self._lock = threading.Lock()
        self._framed: list[Framed] = []
        self._buffered: list[bytes] = []  # Not framed yet. They follow the framed ones.
        self._buffered_bytes = 0
        self._calls: set[asyncio.Future[Any]] = set()
        self._inline_count = 0
        self._has_failed = False
        self._is_closed = self._is_shut_down = False
        self._pending: Future[Any] = self._background.submit(partial(_open, sink, self._background.cleanup))

    def write(self, record: object) -> None:
        payload = _serialize(record)
        with self._lock:
            if self._add(payload):
                self._submit_buffered()

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        blocks = frame_columns(columns)
        with self._lock:
            self._check_open()
            with self._abort_on_error():
                self._frame_buffered()
                for block in blocks:
                    self._framed.append(block)
                    self._buffered_bytes += len(block.data) + _BLOCK_OVERHEAD_BYTES
                    if self._buffered_bytes >= FRAME_CHUNK_BYTES:
                        self._submit_buffered()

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
        """Wait until the sink has received every record."""
        with self._lock:
            self._submit_buffered()
            with self._abort_on_error():
                self._pending.result()

    def commit(self) -> list[str]:
        """Publish the output and return its URLs. Always follow with `close` or `aclose`."""
        with self._lock:
            if self._is_closed and not self._has_failed:
                return []
            self._submit_buffered()
            with self._abort_on_error():
                self._pending.result()
                self._is_closed = True
                return self._background.call(partial(_commit, self._sink, self._background.cleanup))

    def close(self) -> None:
        """Discard any uncommitted output, and stop the threads."""
        self._finalizer.detach()
        self._is_closed = self._is_shut_down = True
        self._background.close()
        self._thread_pool.shutdown()
        self._has_failed = False

    def _check_open(self) -> None:
        if self._has_failed:
            raise StorageError(f"{self.name} was not written, since an earlier write failed or was interrupted.")
        if self._is_closed:
            raise StorageError(f"The writer of {self.name} is closed.")

    def _add(self, payload: bytes) -> bool:
        """Buffer one record, and return whether the buffer is full."""
        self._check_open()
        self._buffered.append(payload)
        self._buffered_bytes += len(payload) + _RECORD_OVERHEAD_BYTES
        return self._buffered_bytes >= FRAME_CHUNK_BYTES

    def _frame_buffered(self) -> None:
        if self._buffered:
            self._framed.append(frame(Records.of(self._buffered)))
            self._buffered = []

    def _submit_buffered(self) -> None:
        """Send the buffer to the sink as one block, since each round trip costs as much as writing a megabyte."""
        self._check_open()
        with self._abort_on_error():
            self._frame_buffered()
            if self._framed:
                sink, block = self._sink, concat_framed(self._framed)
                self._framed, self._buffered_bytes = [], 0
                self._pending.result()
                self._pending = self._background.submit(lambda _: sink.write(block))

    @contextlib.contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._has_failed = True
            self._finalizer.detach()
            self._background.stop()
            raise

    async def run_in_thread(self, fn: Callable[..., T], *args: Any) -> T:
        """Run one of the blocking methods. Cancelling the call aborts the session."""
        if self._is_shut_down:
            return fn(*args)  # There is no thread any more, and nothing to wait for.
        call = self._thread_pool.call(fn, *args)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        call.add_done_callback(suppress_unretrieved)
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            with self._abort_on_error():
                raise

    async def awrite(self, record: object) -> None:
        # Queued behind any call in progress, so that records keep the order in which they were given.
        if self._calls or self._buffered_bytes >= FRAME_CHUNK_BYTES or not _is_small(record):
            return await self.run_in_thread(self.write, record)
        payload = _serialize(record)
        if not self._lock.acquire(blocking=False):
            return await self.run_in_thread(self.write, payload)
        try:
            self._add(payload)
        finally:
            self._lock.release()
        self._inline_count += 1
        if self._inline_count % _RECORDS_PER_YIELD == 0:
            await asyncio.sleep(0)

    async def awrite_all(self, items: Iterable[Any] | AsyncIterable[Any], batched: bool) -> None:
        if not isinstance(items, AsyncIterable):
            return await self.run_in_thread(self.write_all, items, batched)
        iterator = aiter(items)
        try:
            async for item in iterator:
                await (self.run_in_thread(self.write_batch, item) if batched else self.awrite(item))
        finally:
            if iterator is not items and hasattr(iterator, "aclose"):
                await iterator.aclose()

    async def aclose(self) -> None:
        self._finalizer.detach()
        self._is_closed = self._is_shut_down = True
        try:
            await self._background.aclose()
            if self._calls:
                await asyncio.wait(self._calls, timeout=STUCK_SECONDS)
        finally:
            self._thread_pool.shutdown(wait=not self._calls)
        self._has_failed = False


# Functions rather than methods, so that the storage's loop holds no reference that would keep a dropped session alive.
async def _open(sink: Sink, cleanup: contextlib.AsyncExitStack, storage: Storage) -> None:
    pool = ThreadPool(1, "compress")
    cleanup.callback(pool.shutdown)
    cleanup.push_async_callback(sink.discard)
    await sink.open(storage, pool)


def _commit(sink: Sink, cleanup: contextlib.AsyncExitStack, _: Storage) -> Awaitable[list[str]]:
    # Shielded, since an interrupted commit could replace only some of the old files.
    task = asyncio.create_task(sink.commit())
    cleanup.push_async_callback(lambda: asyncio.gather(task, return_exceptions=True))
    return asyncio.shield(task)


def _drop_unclosed(name: str, background: BackgroundStorage, thread_pool: ThreadPool) -> None:
    background.drop(name)
    thread_pool.shutdown(wait=False)


def _serialize(record: Any) -> bytes:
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
