"""Receives a body straight into the reader's buffer.

aiohttp copies each byte twice while holding the GIL, in pieces of 256 KiB, and a third copy would follow. A body of
known length needs no parsing, so for its duration this protocol stands in for aiohttp's on the connection.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any


class Receiver(asyncio.BufferedProtocol):
    def __init__(
        self,
        transport: asyncio.Transport,
        buffer: memoryview,
        on_bytes: Callable[[int], None],
        on_full: Callable[[], None],
    ) -> None:
        self._transport = transport
        self._room = buffer
        self._on_bytes = on_bytes
        self._on_full = on_full
        self._owner: Any = transport.get_protocol()
        self._is_standing_in = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def receive(self) -> bool:
        """Whether the buffer was filled before the connection ended."""
        self._transport.set_protocol(self)
        self._is_standing_in = True
        try:
            await self._ended
        finally:
            self._hand_back()
        return not self._room

    def _hand_back(self) -> None:
        if self._is_standing_in:
            self._is_standing_in = False
            with contextlib.suppress(AttributeError):  # A TLS transport that was closed has lost its inner parts.
                self._transport.set_protocol(self._owner)
        if not self._ended.done():
            self._ended.set_result(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room

    def buffer_updated(self, nbytes: int) -> None:
        self._room = self._room[nbytes:]
        self._on_bytes(nbytes)
        if not self._room:
            self._hand_back()
            self._on_full()

    def eof_received(self) -> None:
        self._hand_back()
        self._owner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_standing_in = False
        self._hand_back()
        self._owner.connection_lost(exc)
