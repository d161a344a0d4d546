"""A file as a series of blocks. Reading on fetches more and further ahead; a seek starts small again."""

import asyncio
import io
from collections import deque

from aiorecords.storage.source import Source
from aiorecords.storage.tasks import cancel_all

_FIRST_BYTES = 256 << 10
_AHEAD_BYTES = 32 << 20


class BlockReader:
    def __init__(self, source: Source, *, first_bytes: int = _FIRST_BYTES) -> None:
        self.source = source
        self._first_bytes = first_bytes
        self._turn = asyncio.Lock()
        self._ahead: deque[asyncio.Task[memoryview]] = deque()
        self._start = self._position = self._asked = 0

    async def read_at(self, offset: int) -> memoryview:
        """Some bytes from `offset`, or none at the end of the file."""
        # A blocking caller that was interrupted leaves its call running, and may call again.
        async with self._turn:
            return await self._next_block(offset)

    async def _next_block(self, offset: int) -> memoryview:
        if offset != self._position:
            await self._restart(offset)
        source, run_bytes = self.source, offset - self._start
        size = source.info.size
        # Only a pinned file of known size is read ahead, and never further than has been read in a row.
        is_deep = source.is_ranged and not source.is_local and size is not None
        limit = min(offset + min(2 * run_bytes, _AHEAD_BYTES), size or 0) if is_deep else 0
        while not self._ahead or self._asked < limit:
            count = min(max(self._first_bytes, self._asked - self._start), source.block_bytes)
            count = count if size is None else max(0, min(count, size - self._asked))
            self._ahead.append(asyncio.create_task(self._fetch(self._asked, count)))
            self._asked += count
        try:
            block = await self._ahead.popleft()
        except BaseException:
            await self._restart(offset)
            raise
        self._position += len(block)
        if not self._ahead:
            self._asked = self._position
        return block

    async def _fetch(self, offset: int, count: int) -> memoryview:
        buffer = memoryview(bytearray(count))
        return buffer[: await self.source.read_into(offset, buffer)]

    async def _restart(self, offset: int) -> None:
        ahead, self._ahead = self._ahead, deque()
        self._start = self._position = self._asked = offset
        await cancel_all(ahead)

    async def size(self) -> int:
        """The length of the file. Where the store does not tell, this reads to the end."""
        while self.source.info.size is None and await self.read_at(self._position):
            pass
        return self._position if self.source.info.size is None else self.source.info.size

    async def aclose(self) -> None:
        await self._restart(0)
        await self.source.aclose()


async def read_all(source: Source) -> bytes:
    reader, whole = BlockReader(source, first_bytes=source.block_bytes), io.BytesIO()
    try:
        while block := await reader.read_at(whole.tell()):
            whole.write(block)
    finally:
        await reader.aclose()
    return whole.getvalue()
