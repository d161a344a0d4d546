"""What the clients of one iterator share, whatever their options.

This module does not import aiohttp. `connection` does, and is loaded on a thread by the first request.
"""

import importlib
from typing import TYPE_CHECKING, Any

from aiorecords.errors import StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.counters import StorageCounters
from aiorecords.storage.network.link import Link
from aiorecords.storage.tasks import SharedCall

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import ConnectionPool


class IoContext:
    """Threads, connections, and what is known of the link and the stores. Use it on one event loop."""

    def __init__(self, counters: StorageCounters | None = None) -> None:
        self.counters = counters or StorageCounters()
        self.link = Link(self.counters)
        self.disk_pool = ThreadPool(16, "disk")
        # A separate pool, so that a stuck mount cannot block a DNS lookup or a token refresh.
        self.network_pool = ThreadPool(16, "network")
        self._import = SharedCall(
            self.network_pool, lambda: importlib.import_module("aiorecords.storage.network.connection")
        )
        self._connections: ConnectionPool | None = None
        self._is_closed = False

    async def connections(self, name: str) -> "ConnectionPool":
        module: Any = await self._import() if self._connections is None and not self._is_closed else None
        if self._is_closed:
            raise StorageError(f"{name} was used after its storage was closed.")
        self._connections = self._connections or module.ConnectionPool(self.network_pool, self.link)
        return self._connections

    async def aclose(self) -> None:
        self._is_closed = True
        try:
            if self._connections is not None:
                await self._connections.aclose()
        finally:
            self.disk_pool.shutdown(cancel_futures=True)
            self.network_pool.shutdown(cancel_futures=True)
