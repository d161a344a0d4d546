"""Writing TFRecord files to any store. A file appears whole or not at all."""

import asyncio
import os
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.formats.compression.streams import check_compression
from aiorecords.ops.writing.session import Session
from aiorecords.ops.writing.sinks import FileSink, Layout, ShardSink
from aiorecords.storage.names.paths import PathLike, check_path, redact

SHARD_BYTES = 100_000_000


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


Record: TypeAlias = bytes | bytearray | memoryview | Mapping[str, Any] | _Message


class TFRecordWriter:
    """Writes one TFRecord file, in a `with` or an `async with` block.

    `compression` is None, "gzip", "zlib" or "zstd"; TensorFlow reads all but the last. With `index`, an uncompressed
    file gets `<url>.tfindex` beside it, for random access.

    Only `close` publishes the file, replacing any of that name. An exception in the block, a failed or cancelled
    write, `abort` and dropping the writer unclosed all leave the store as it was. A record or batch that is refused
    is left out whole, and the writer stays usable. Memory does not grow with the file.
    """

    def __init__(
        self,
        url: PathLike,
        compression: str | None = None,
        *,
        index: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        url = check_path(url)
        self._name = redact(url)
        self._session = Session(self._name, FileSink(url, _layout(compression, index)), storage_options)
        if not _is_on_a_loop():
            self.__enter__()

    def __repr__(self) -> str:
        return f"TFRecordWriter({self._name!r})"

    def write(self, record: Record) -> None:
        """Add a record: bytes as they are, a dict as by `encode_example`, or a protobuf message serialized."""
        self._session.write(record)

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        """Add an Example for each row of `columns`. This is the fastest way to write.

        A column is an array whose first dimension counts the rows, a list with a value or a list of values for each
        row, or a `Ragged` or `Sparse` as `parse_example` gives them. Values are stored as by `encode_example`.
        """
        self._session.write_batch(columns)

    def flush(self) -> None:
        """Wait until the upload has taken every record, and raise if it failed. This publishes nothing."""
        self._session.flush()

    def close(self) -> None:
        """Publish the file. Closing again does nothing."""
        try:
            self._session.commit()
        finally:
            self._session.end()

    def abort(self) -> None:
        """Close without publishing."""
        self._session.end()

    def __enter__(self) -> Self:
        try:
            self.flush()
        except BaseException:
            self.abort()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    async def awrite(self, record: Record) -> None:
        """As `write`, without blocking the loop. Records of concurrent calls keep the order of the calls."""
        await self._session.awrite(record)

    async def awrite_batch(self, columns: Mapping[str, Any]) -> None:
        """As `write_batch`, without blocking the loop."""
        await self._session.off_loop(self._session.write_batch, columns)

    async def aclose(self) -> None:
        """As `close`, without blocking the loop."""
        try:
            await self._session.off_loop(self._session.commit)
        finally:
            await self._session.aend()

    async def aabort(self) -> None:
        """As `abort`, without blocking the loop."""
        await self._session.aend()

    async def __aenter__(self) -> Self:
        try:
            await self._session.off_loop(self._session.flush)
        except BaseException:
            await self.aabort()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await (self.aclose() if kind is None else self.aabort())


def write_tfrecords(
    items: Iterable[Any],
    prefix: PathLike,
    shard_bytes: int = SHARD_BYTES,
    *,
    compression: str | None = None,
    index: bool = False,
    batched: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Write `items` in order to shards named like `prefix-00000-of-00008`, and return their URLs.

    `items` is a dataset or any other iterable of what `TFRecordWriter.write` takes. With `batched`, each is a batch
    as for `write_batch`. A shard holds up to `shard_bytes` before compression, or one larger record. No items give
    one empty shard.

    The shards get their names only once all are written, and after an exception none is left.
    """
    items = _check_items(items, batched, (Iterable,))
    session = _shard_session(prefix, shard_bytes, _layout(compression, index), storage_options)
    try:
        session.flush()
        session.write_all(items, batched)
        return session.commit()
    finally:
        session.end()


async def awrite_tfrecords(
    items: Iterable[Any] | AsyncIterable[Any],
    prefix: PathLike,
    shard_bytes: int = SHARD_BYTES,
    *,
    compression: str | None = None,
    index: bool = False,
    batched: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """As `write_tfrecords`, without blocking the loop. `items` may be async; if not, it is iterated on a thread."""
    items = _check_items(items, batched, (Iterable, AsyncIterable))
    session = _shard_session(prefix, shard_bytes, _layout(compression, index), storage_options)
    try:
        await session.off_loop(session.flush)
        await session.awrite_all(items, batched)
        return await session.off_loop(session.commit)
    finally:
        await session.aend()


def _layout(compression: str | None, index: bool) -> Layout:
    kind = check_compression(compression)
    if kind == "auto":
        raise ArgumentError("compression='auto' is for reading. Write with None, 'gzip', 'zlib' or 'zstd'.")
    if not isinstance(index, bool):
        raise ArgumentTypeError(f"index must be True or False, not {type(index).__name__}")
    if index and kind != "none":
        raise ArgumentError("index=True needs compression=None: a compressed file cannot be read from the middle.")
    return Layout(kind, index)


def _check_items(items: Any, batched: bool, kinds: tuple[type, ...]) -> Any:
    if isinstance(items, Mapping):
        if batched:
            return [items]
        raise ArgumentTypeError("items is one dict. Pass batched=True if it holds columns, or else put it in a list.")
    if isinstance(items, str | bytes | bytearray | os.PathLike) or not isinstance(items, kinds):
        hint = " Use awrite_tfrecords for it." if isinstance(items, AsyncIterable) else ""
        raise ArgumentTypeError(f"items must be a dataset or an iterable of records, not {type(items).__name__}.{hint}")
    return items


def _shard_session(prefix: PathLike, shard_bytes: int, layout: Layout, options: Mapping[str, Any] | None) -> Session:
    if isinstance(shard_bytes, bool) or not isinstance(shard_bytes, int | np.integer):
        raise ArgumentTypeError(f"shard_bytes must be an integer, not {type(shard_bytes).__name__}")
    if shard_bytes < 1:
        raise ArgumentError(f"shard_bytes must be positive, not {shard_bytes}")
    url = check_path(prefix)
    if url.endswith("/") or "/" not in url.split("://", 1)[-1]:
        example = redact(url).rstrip("/") + "/train"
        raise ArgumentError(f"prefix must end in the start of a file name, such as {example!r}.")
    return Session(redact(url), ShardSink(url, min(int(shard_bytes), 1 << 62), layout), options)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
