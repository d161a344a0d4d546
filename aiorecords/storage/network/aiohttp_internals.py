"""Everything that relies on undocumented parts of aiohttp, or of asyncio's transports under it.

Tested with aiohttp 3.10.0 and 3.14.5. tests/storage/network/test_aiohttp_internals.py fails if one of them changes.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from aiorecords.storage.network.request import RequestBody
from aiorecords.storage.network.retry import Watchdog

BUFFER_BYTES = 1 << 20
"""The session's `read_bufsize`."""
_HEADER_READ_BYTES = 4 << 10


def open_transport(response: aiohttp.ClientResponse) -> asyncio.Transport | None:
    """The transport under `response`, or None once the connection is released or closing."""
    transport = response.connection.transport if response.connection is not None else None
    return None if transport is None or transport.is_closing() else transport


def can_bypass(response: aiohttp.ClientResponse, consumed: int) -> bool:
    """Whether a `DirectReceiver` can take over after the first `consumed` bytes of the body."""
    # aiohttp must hold no bytes: none waiting to be read, and none in a parser that a full buffer paused.
    is_drained = response.content.total_bytes == consumed and consumed <= BUFFER_BYTES
    return is_drained and open_transport(response) is not None and not response.content.exception()


class DirectReceiver(asyncio.BufferedProtocol):
    """Receives the rest of a body straight into the caller's buffer.

    aiohttp copies each byte twice while holding the GIL, 256 KiB at a time, and a third copy would follow. A body of
    known length needs no parsing, so for its duration this protocol replaces aiohttp's on the connection.
    """

    def __init__(self, response: aiohttp.ClientResponse, buffer: memoryview, on_bytes: Callable[[int], None]) -> None:
        transport = open_transport(response)
        assert transport is not None
        self._transport = transport
        self._content = response.content
        self._unfilled = buffer
        self._on_bytes = on_bytes
        self._aiohttp_protocol: Any = self._transport.get_protocol()
        self._is_installed = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def receive(self) -> bool:
        """Whether the buffer was filled before the connection ended."""
        self._transport.set_protocol(self)
        self._is_installed = True
        try:
            await self._ended
        finally:
            self._restore_protocol()
        return not self._unfilled

    def _restore_protocol(self) -> None:
        if self._is_installed:
            self._is_installed = False
            with contextlib.suppress(AttributeError):  # A TLS transport that was closed has lost its inner parts.
                self._transport.set_protocol(self._aiohttp_protocol)
        if not self._ended.done():
            self._ended.set_result(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._unfilled

    def buffer_updated(self, nbytes: int) -> None:
        self._unfilled = self._unfilled[nbytes:]
        self._on_bytes(nbytes)
        if not self._unfilled:
            self._restore_protocol()
            # The end of the stream returns the connection to the pool, and its next request brings a new parser.
            self._content.feed_eof()

    def eof_received(self) -> None:
        self._restore_protocol()
        self._aiohttp_protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_installed = False
        self._restore_protocol()
        self._aiohttp_protocol.connection_lost(exc)


class HeadersFirst(aiohttp.ClientResponse):
    """Takes little of the body along with the headers, which leaves the rest to be received in place."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        transport: Any = connection.transport
        default = getattr(transport, "max_size", None)  # Only asyncio's plain sockets have one.
        if default is None:
            return await super().start(connection)
        transport.max_size = _HEADER_READ_BYTES
        try:
            return await super().start(connection)
        finally:
            transport.max_size = default


class UploadPayload(aiohttp.Payload):
    """Reports progress, and starts again from the first byte when aiohttp resends a PUT on its own."""

    _autoclose = True

    def __init__(self, body: RequestBody, watchdog: Watchdog) -> None:
        super().__init__(body, content_type="application/octet-stream")
        self._size = body.size
        self._watchdog = watchdog

    async def write(self, writer: AbstractStreamWriter) -> None:
        async for chunk in self._value.chunks():
            await writer.write(chunk)
            self._watchdog.activity += 1

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("an upload is not text")
