"""Everything that relies on undocumented parts of aiohttp, or of asyncio's transports under it.

Tested with aiohttp 3.10.0 and 3.14.5. tests/storage/network/test_aiohttp_internals.py fails if one of them changes.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from aiorecords.storage.network.connection_cap import ConnectionShare
from aiorecords.storage.network.request import RequestBody
from aiorecords.storage.network.retry import Watchdog

BUFFER_BYTES = 1 << 20
"""The session's `read_bufsize`."""
_HEADER_READ_BYTES = 4 << 10
_HEADER_READ_BYTES_TLS = 20 << 10
"""Nothing can be decrypted before a whole record of up to 16 KiB is there."""


def open_transport(response: aiohttp.ClientResponse) -> asyncio.Transport | None:
    """The transport under `response`, or None once the connection is released or closing."""
    transport = response.connection.transport if response.connection is not None else None
    return None if transport is None or transport.is_closing() else transport


def can_bypass(response: aiohttp.ClientResponse, consumed: int) -> bool:
    """Whether a `DirectReceiver` or a `BareSocket` can take over after the first `consumed` bytes of the body."""
    # aiohttp must hold no bytes: none waiting to be read, and none in a parser that a full buffer paused.
    is_drained = response.content.total_bytes == consumed and consumed <= BUFFER_BYTES
    return is_drained and open_transport(response) is not None and not response.content.exception()


class BareSocket:
    """The socket and the TLS state under a response, for another thread to receive the rest of the body from."""

    def __init__(self, response: aiohttp.ClientResponse, transports: list[asyncio.Transport], tls: object) -> None:
        self.descriptor: int = transports[-1].get_extra_info("socket").fileno()
        self.tls = tls
        self._content = response.content
        self._transports = transports

    @classmethod
    def under(cls, response: aiohttp.ClientResponse) -> "BareSocket | None":
        """None for TLS inside TLS, as through an HTTPS proxy, for logged keys, and for loops other than asyncio's."""
        outer: Any = open_transport(response)
        tls_protocol = getattr(outer, "_ssl_protocol", None)
        inner = outer if tls_protocol is None else tls_protocol._transport
        # Only asyncio's plain sockets have a max_size. A write that failed later would close this one while in use.
        if not hasattr(inner, "max_size") or not inner.is_reading() or inner.get_write_buffer_size():
            return None
        if tls_protocol is None:
            return cls(response, [inner], None)
        tls = getattr(outer.get_extra_info("ssl_object"), "_sslobj", None)
        # Logging a new key takes the GIL, which the loop holds while it waits for the thread to let go.
        if not tls or tls.context.keylog_filename or not outer.is_reading():
            return None
        return cls(response, [outer, inner], tls)

    def pause_loop(self) -> None:
        """Keep the loop from reading, and so from closing the socket when the server does."""
        for transport in self._transports:
            transport.pause_reading()

    def release(self) -> None:
        """Return the connection to the pool, once the whole body has been received."""
        for transport in self._transports:
            transport.resume_reading()
        self._content.feed_eof()

    def abort(self) -> None:
        self._transports[-1].abort()


class DirectReceiver(asyncio.BufferedProtocol):
    """Receives the rest of a body straight into the caller's buffer, on the loop.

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
        with _short_reads(connection.transport):
            return await super().start(connection)


@contextlib.contextmanager
def _short_reads(transport: Any) -> Iterator[None]:
    reader = getattr(transport, "_ssl_protocol", transport)
    if hasattr(reader, "_ssl_buffer_view"):
        changes = {"_ssl_buffer_view": reader._ssl_buffer_view[:_HEADER_READ_BYTES_TLS]}
    else:
        changes = {"max_size": _HEADER_READ_BYTES} if hasattr(reader, "max_size") else {}
    defaults = {name: getattr(reader, name) for name in changes}
    for name, value in changes.items():
        setattr(reader, name, value)
    try:
        yield
    finally:
        for name, value in defaults.items():
            setattr(reader, name, value)


class CappedConnector(aiohttp.TCPConnector):
    """Keeps its connections, idle ones included, within `share`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self.share = ConnectionShare(self._trim)

    async def _create_connection(self, *args: Any, **kwargs: Any) -> Any:
        self.share.make_room()
        return await super()._create_connection(*args, **kwargs)

    def _trim(self, most: int) -> int:
        count = len(self._acquired) + sum(map(len, self._conns.values()))
        for idle in self._conns.values():
            while idle and count > most:
                if transport := idle.pop()[0].transport:
                    transport.abort()  # Closing TLS in good order would keep the descriptor for a round trip.
                count -= 1
        return count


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
            self._watchdog.moved_bytes += len(chunk)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("an upload is not text")
