"""Destinations for framed records: one file, or numbered shards. Nothing has its final name before `commit`.

A sink runs on the storage's loop, one call at a time. Uploads that are still open are aborted by the storage itself.
"""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from logging import getLogger
from typing import Any, Protocol

import numpy as np

from aiorecords.errors import Error, NotFoundError
from aiorecords.formats.compression.streams import compressor_for
from aiorecords.formats.tfrecord.framing import Framed
from aiorecords.formats.tfrecord.index import format_index, index_names
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.client import Storage
from aiorecords.storage.names.paths import redact
from aiorecords.storage.tasks import in_thread, map_ordered
from aiorecords.storage.upload import ABORT_SECONDS, Upload, temporary_name

log = getLogger("aiorecords.writing")


@dataclass(frozen=True)
class OutputOptions:
    compression: str
    index: bool


class Sink(Protocol):
    name: str
    """The URL or prefix without secrets, for messages."""

    async def open(self, storage: Storage, pool: ThreadPool) -> None: ...

    async def write(self, framed: Framed) -> None: ...

    async def commit(self) -> list[str]:
        """Publish, and return the URLs. On failure, roll back what was published. Never cancel it."""

    async def discard(self) -> None:
        """Remove any stored files that were not published."""


class FileSink:
    def __init__(self, url: str, options: OutputOptions) -> None:
        self.name = redact(url)
        self.size = 0
        """The bytes written so far, before compression."""
        self._url = url
        self._options = options
        self._compressor: Any = None
        self._index: Upload | None = None

    async def open(self, storage: Storage, pool: ThreadPool) -> None:
        self._storage, self._pool = storage, pool
        self._data = await storage.create(self._url)
        if self._options.index:
            self._index = await storage.create(_index_url(self._url))
        if self._options.compression != "none":
            self._compressor = await in_thread(pool, compressor_for, self._options.compression)

    async def write(self, framed: Framed) -> None:
        if self._compressor is None:
            await self._data.write(framed.data)
        else:
            await self._data.write(await in_thread(self._pool, self._compressor.compress, framed.data))
        if self._index is not None:
            await self._index.write(format_index(np.concatenate([[0], framed.ends]) + self.size))
        self.size += len(framed.data)

    async def commit(self) -> list[str]:
        if self._compressor is not None:
            await self._data.write(await in_thread(self._pool, self._compressor.flush))
        # The index first: it is the one that can be rolled back without losing data.
        if self._index is not None:
            await self._index.commit()
        try:
            await self._data.commit()
        except Exception:
            await _remove(self._storage, [_index_url(self._url)] if self._index else [])
            raise
        return [self._url]

    async def discard(self) -> None:
        """Nothing to remove: the storage aborts the open uploads."""


class ShardSink:
    """Writes shards under hidden temporary names, since the final names include the number of shards."""

    def __init__(self, prefix: str, shard_bytes: int, options: OutputOptions) -> None:
        self.name = redact(prefix)
        self._prefix = prefix
        self._folder = prefix[: prefix.rindex("/") + 1]
        self._shard_bytes = shard_bytes
        self._options = options
        self._staged: list[str] = []

    async def open(self, storage: Storage, pool: ThreadPool) -> None:
        self._storage, self._pool = storage, pool
        await self._begin_shard()

    async def _begin_shard(self) -> None:
        self._staged.append(self._folder + temporary_name())
        self._shard = FileSink(self._staged[-1], self._options)
        await self._shard.open(self._storage, self._pool)

    async def write(self, framed: Framed) -> None:
        while len(framed.ends):
            count = int(np.searchsorted(framed.ends, self._shard_bytes - self._shard.size, "right"))
            if count or not self._shard.size:
                head, framed = framed.split_at(max(count, 1))
                await self._shard.write(head)
            else:
                await self._shard.commit()
                await self._begin_shard()

    async def commit(self) -> list[str]:
        await self._shard.commit()
        urls = [f"{self._prefix}-{number:05}-of-{len(self._staged):05}" for number in range(len(self._staged))]
        existing = await self._existing_files()
        await self._rename(list(zip(self._with_indexes(self._staged), self._with_indexes(urls), strict=True)), existing)
        self._staged = []
        if stale := sorted(url for url in (existing or set()).difference(urls) if url[-1].isdigit()):
            log.warning(
                "%s has %d shards of an earlier run beside the %d new ones, such as %s. A pattern would read both "
                "sets: remove the old one.",
                *(redact(self._folder), len(stale), len(urls), redact(stale[0])),
            )
        return urls

    async def _existing_files(self) -> set[str] | None:
        """The shards and indexes that have this prefix already. None where listing is not allowed."""
        name = re.compile(re.escape(self._prefix) + r"-\d{5,}-of-\d{5,}(\.tfindex)?")
        try:
            return {info.url for info in await self._storage.listdir(self._folder) if name.fullmatch(info.url)}
        except Error:
            return None

    async def _rename(self, moves: list[tuple[str, str]], existing: set[str] | None) -> None:
        published: list[str] = []
        errors: list[Exception] = []

        async def rename(move: tuple[str, str]) -> None:
            if errors:
                return
            # Caught, or the others would be cancelled with their outcome unknown.
            try:
                await self._storage.rename(*move)
                published.append(move[1])
            except Exception as error:
                errors.append(error)
                if existing is not None and move[1] not in existing:
                    published.append(move[1])  # It may have been copied before the failure.

        await map_ordered(rename, moves, limit=8)
        if errors:
            await _remove(self._storage, published)
            raise errors[0]

    def _with_indexes(self, urls: list[str]) -> list[str]:
        return [*map(_index_url, urls), *urls] if self._options.index else urls

    async def discard(self) -> None:
        if self._staged:
            await _remove(self._storage, self._with_indexes(self._staged))


def _index_url(url: str) -> str:
    return index_names(url)[0]


async def _remove(storage: Storage, urls: list[str]) -> None:
    """Remove the files that exist. A failure is only logged, so that it hides no earlier error."""

    async def remove(url: str) -> None:
        with contextlib.suppress(NotFoundError):
            async with asyncio.timeout(ABORT_SECONDS):
                await storage.remove(url)

    try:
        await map_ordered(remove, urls)
    except (Error, OSError) as error:
        folder = redact(urls[0].rpartition("/")[0])
        log.warning("Files of an unfinished write may remain in %s: %s", folder, str(error) or "timed out")
