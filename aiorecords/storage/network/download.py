"""The one download path: ranges of one version, continued from the last byte delivered.

A store says how to ask for a range. Every reply is compared with the pinned version before a byte of it is used,
so two requests may fill one buffer at once: both write the same bytes to the same places.
"""

import asyncio
import re
import time
import zlib
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from aiorecords.errors import NotFoundError, StorageError
from aiorecords.storage.network.retry import Fault, Watch
from aiorecords.storage.network.transport import Transport
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.store import Store, changed

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import Response

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)")


class PastTheEnd(Exception):
    """The store says that the range starts at or after the end of the file."""


@dataclass(slots=True)
class Reply:
    """A body that holds the file's bytes from `position`."""

    response: "Response"
    position: int
    stop: int | None
    size: int | None
    version: str | None
    is_range: bool
    """If not, the store sent the whole file."""
    is_inflated: bool = False
    """The store inflates the file on the way, so a size from its listing does not apply."""
    pending: memoryview | None = None

    @classmethod
    def parse(cls, name: str, response: "Response", version: str | None) -> "Reply":
        match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        # Some servers send a range with status 200.
        if response.status != 206 and (match is None or response.length != int(match[2]) + 1 - int(match[1])):
            return cls(response, 0, response.length, response.length, version, is_range=False)
        if match is None or response.length not in (None, int(match[2]) + 1 - int(match[1])):
            response.close()
            raise StorageError(f"{name}: the server sent part of the file without saying rightly which part.")
        size = None if match[3] == "*" else int(match[3])
        return cls(response, int(match[1]), int(match[2]) + 1, size, version, is_range=True)


def entity_tag(etag: str | None) -> str | None:
    return (etag or "").removeprefix("W/").strip('"') or None


def range_header(start: int, stop: int | None) -> dict[str, str]:
    return {} if stop is None else {"range": f"bytes={start}-{stop - 1}"}


class RemoteStore(Store):
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def open(self, info: FileInfo) -> Source:
        return RemoteSource(info, self)

    @abstractmethod
    async def get(self, info: FileInfo, start: int, stop: int | None, watch: Watch) -> Reply:
        """Ask once for a range, or for the whole file if `stop` is None."""


@dataclass(slots=True)
class _Read:
    offset: int
    buffer: memoryview
    position: int
    """Everything before it is in the buffer."""


class RemoteSource(Source):
    def __init__(self, info: FileInfo, store: RemoteStore) -> None:
        self.info = info
        self._store = store
        self._counters = store.transport.counters
        self._retrier = store.transport.retrier
        # For a file that only comes whole:
        self._turn = asyncio.Lock()
        self._stream: Reply | None = None
        self._checksum = 0
        self._furthest = (0, 0)

    async def read_into(self, offset: int, buffer: memoryview) -> int:
        read = _Read(offset, buffer, offset)
        try:
            while self.is_ranged and self._wants(read):
                try:
                    await self._retrier.run(
                        self.info.name, lambda watch: self._read_range(read, watch), hedge_bytes=len(buffer)
                    )
                except PastTheEnd:
                    await self._confirm_end(read.position)
                    break
            if not self.is_ranged and self._wants(read):
                async with self._turn:
                    await self._retrier.run(self.info.name, lambda watch: self._read_stream(read, watch))
        except NotFoundError:
            if self.info.version is None:
                raise
            raise changed(self.info, "it was removed or replaced") from None
        return read.position - offset

    async def aclose(self) -> None:
        self._drop_stream()

    def _stop(self, read: _Read) -> int:
        stop = read.offset + len(read.buffer)
        return stop if self.info.size is None else min(stop, self.info.size)

    def _wants(self, read: _Read) -> bool:
        return read.position < self._stop(read)

    async def _get(self, start: int, stop: int | None, watch: Watch) -> Reply:
        asked = time.monotonic()
        reply = await self._store.get(self.info, start, stop, watch)
        self._counters.first_byte_seconds += time.monotonic() - asked
        self._counters.first_byte_count += 1
        try:
            if reply.is_inflated and self.is_ranged:
                self.info = replace(self.info, size=None)
            self._pin(reply.size, reply.version)
            if reply.position > start or (reply.is_range and reply.stop is not None and reply.stop <= start):
                raise StorageError(f"{self.info.name}: the server sent another range than the one asked for.")
        except BaseException:
            reply.response.close()
            raise
        return reply

    def _pin(self, size: int | None, version: str | None) -> None:
        info = self.info
        if info.version is not None and version is not None and version != info.version:
            raise changed(info, "the store now holds another version")
        if info.size is not None and size is not None and size != info.size:
            raise changed(info, f"it had {info.size} bytes and now has {size}")
        if info.size is None or info.version is None:
            self.info = replace(info, size=size if info.size is None else info.size, version=info.version or version)

    async def _pin_again(self) -> None:
        now = await self._store.stat_again(self.info)
        self._pin(now.size, now.version)

    async def _confirm_end(self, position: int) -> None:
        """A refused range says nothing of the version, and a file that shrank must not pass for one that ended."""
        await self._pin_again()
        if self.info.size is not None and position < self.info.size:
            raise StorageError(f"{self.info.name}: the server refused to send byte {position} of {self.info.size}.")

    async def _read_range(self, read: _Read, watch: Watch) -> None:
        if not self.is_ranged or not self._wants(read):
            return
        reply = await self._get(read.position, self._stop(read), watch)
        if not reply.is_range and self.is_ranged:
            self.is_ranged = False
            self._stream = reply
            return

        def received(count: int) -> None:
            self._counters.bytes_downloaded += count
            watch.activity += 1
            reply.position += count
            if reply.position > read.position:
                read.position, watch.gained = reply.position, True

        try:
            while self.is_ranged and self._wants(read) and reply.position != reply.stop:
                start, rest = reply.position - read.offset, reply.response.direct_bytes()
                if rest and start >= 0 and reply.position + rest <= self._stop(read):
                    await reply.response.read_rest_into(read.buffer[start : start + rest], received)
                    return
                chunk = await reply.response.read_chunk()
                if not chunk:
                    raise Fault("the reply was cut short")
                self._counters.bytes_downloaded += len(chunk)
                self._deliver(reply, memoryview(chunk), read, watch)
        finally:
            reply.response.close()

    def _deliver(self, reply: Reply, chunk: memoryview, read: _Read, watch: Watch) -> int:
        """Move on through `chunk` as far as `read` goes, copying what it lacks. Return the bytes used."""
        watch.activity += 1
        start = reply.position
        reply.position = stop = min(start + len(chunk), self._stop(read))
        if stop > read.position:
            read.buffer[read.position - read.offset : stop - read.offset] = chunk[read.position - start : stop - start]
            read.position = stop
            watch.gained = True
        return stop - start

    async def _read_stream(self, read: _Read, watch: Watch) -> None:
        """Read on in the one open reply. After a fault or a step back, start again and pass over what is not wanted."""
        try:
            if self._stream is None or self._stream.position > read.position:
                self._drop_stream()
                self._stream = await self._get(0, None, watch)
            stream = self._stream
            while self._wants(read):
                chunk = stream.pending
                if not chunk:
                    chunk = memoryview(await stream.response.read_chunk())
                    self._counters.bytes_downloaded += len(chunk)
                if not chunk:
                    self._end_stream(stream.position)
                    break
                start = stream.position
                used = self._deliver(stream, chunk, read, watch)
                stream.pending = chunk[used:]
                self._compare(start, chunk[:used])
            if stream.position == self.info.size:
                self._drop_stream()
            else:
                stream.response.hold()
        except BaseException:
            self._drop_stream()
            raise

    def _compare(self, start: int, data: memoryview) -> None:
        """Such servers often name no version, so a stream that starts again must repeat what it sent before."""
        furthest, expected = self._furthest
        if start < furthest <= start + len(data) and zlib.crc32(data[: furthest - start], self._checksum) != expected:
            raise changed(self.info, "its first bytes are different")
        self._checksum = zlib.crc32(data, self._checksum)
        if start + len(data) > furthest:
            self._furthest = (start + len(data), self._checksum)

    def _end_stream(self, size: int) -> None:
        if size < max(self.info.size or 0, self._furthest[0]):
            raise Fault("the reply was cut short")
        self.info = replace(self.info, size=size)

    def _drop_stream(self) -> None:
        if self._stream is not None:
            self._stream.response.close()
        self._stream = None
        self._checksum = 0
