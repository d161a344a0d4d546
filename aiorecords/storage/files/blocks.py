"""Block reads with adaptive prefetching: sequential reads grow the blocks and the prefetch, and a seek resets both."""

import asyncio
from collections import deque

from aiorecords.storage.source import Source
from aiorecords.storage.tasks import cancel_all

FIRST_BYTES = 256 << 10
_PREFETCH_BYTES = 32 << 20


class BlockReader:
    def __init__(self, source: Source, *, first_bytes: int = FIRST_BYTES) -> None:
        self.source = source
        self._first_bytes = first_bytes
        self._lock = asyncio.Lock()
        self._pending: deque[asyncio.Task[memoryview]] = deque()
        self._start = self._offset = self._requested = 0

    async def read_at(self, offset: int) -> memoryview:
        """Return a block that starts at `offset`. It is empty at the end of the file."""
        # A blocking caller that was interrupted leaves its call running, and may call again.
        async with self._lock:
            if offset != self._offset:
                await self._restart(offset)
            source, sequential_bytes = self.source, offset - self._start
            size = source.info.size
            # Only a pinned file of known size is prefetched, and by at most twice what was read sequentially.
            can_prefetch = source.is_ranged and not source.is_local and size is not None
            limit = min(offset + min(2 * sequential_bytes, _PREFETCH_BYTES), size or 0) if can_prefetch else 0
            while not self._pending or self._requested < limit:
                count = min(max(self._first_bytes, self._requested - self._start), source.block_bytes)
                count = count if size is None else max(0, min(count, size - self._requested))
                self._pending.append(asyncio.create_task(self._fetch(self._requested, count)))
                self._requested += count
            try:
                block = await self._pending.popleft()
            except BaseException:
                await self._restart(offset)
                raise
            self._offset += len(block)
            if not self._pending:
                self._requested = self._offset
            return block

    async def _fetch(self, offset: int, count: int) -> memoryview:
        buffer = memoryview(bytearray(count))
        return buffer[: await self.source.read_into(offset, buffer)]

    async def _restart(self, offset: int) -> None:
        pending, self._pending = self._pending, deque()
        self._start = self._offset = self._requested = offset
        await cancel_all(pending)

    async def size(self) -> int:
        """The length of the file. If the store does not report it, this reads to the end."""
        while self.source.info.size is None and await self.read_at(self._offset):
            pass
        return self._offset if self.source.info.size is None else self.source.info.size

    async def aclose(self) -> None:
        await self._restart(0)
        await self.source.aclose()
