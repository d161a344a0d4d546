"""Prefetching blocks, across the ranges of a file and across files.

There is one stream for each file in the reader's cycle. A stream requests its file front to back and then moves on to
the next file, and the one with the fewest bytes buffered goes first. That is about the order in which they are used.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from aiorecords._native import core
from aiorecords.engine import Scope
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.reading.stages import disk_metrics, network_metrics
from aiorecords.runtime.requests import max_requests
from aiorecords.storage.source import Source
from aiorecords.storage.tasks import cancel_all

MIN_BLOCK_BYTES = 64 << 10
MAX_BLOCK_BYTES = 16 << 20
FIRST_BLOCK_BYTES = 512 << 10
"""For a file of unknown size, and for the block that the consumer first waits for while others share the link."""
LOCAL_PREFETCH_BYTES = 2 * CHUNK_BYTES
"""Also the largest local block. More than this would only leave the CPU's cache before it is parsed."""
MIN_CHARGE_BYTES = 128 << 10
"""What a block counts for at least, which also bounds how many small files are open."""
REQUESTS_PER_TURN = 8
"""Requests started in one turn of the loop all connect before any is sent, so only a few start at a time."""
POPULATE_DELAY_SECONDS = 0.02
MAX_UNCLAIMED = 4096

_END = memoryview(b"")


class Extent(NamedTuple):
    """The bytes of `source` that are worth prefetching. Any others can still be read."""

    source: Source
    start: int = 0
    stop: int | None = None


@dataclass(slots=True, eq=False)
class _BlockRequest:
    offset: int
    charge: int
    is_local: bool
    task: asyncio.Task[memoryview] = field(init=False)


class Download:
    """One file's blocks, in order."""

    def __init__(self, owner: "BlockPrefetcher", extent: Extent) -> None:
        self.source, self.next_offset, self.stop = extent
        self.held_bytes = 0
        self.requests = 0
        self.blocks: deque[_BlockRequest] = deque()
        self.is_over = False
        """The end was seen, a request failed, or it was closed."""
        self.is_probing = False
        """Whether a request that will reveal the size is in flight."""
        self._owner = owner

    @property
    def has_more(self) -> bool:
        size = self.source.info.size
        return not self.is_over and (size is None or self.next_offset < size)

    @property
    def wants_more(self) -> bool:
        return self.has_more and (self.stop is None or self.next_offset < self.stop)

    @property
    def can_request(self) -> bool:
        return self.source.is_ranged or not self.requests

    async def read(self, metrics: StageMetrics) -> tuple[int, memoryview]:
        """The next block and its offset. The block is empty at the end."""
        if not self.blocks and self.has_more:
            self._owner.request(self)
        self._owner.pump()
        if not self.blocks:
            return self.next_offset, _END
        block = self.blocks[0]
        waiting = (disk_metrics if block.is_local else network_metrics)(metrics)
        with waiting.awaited:
            data = await block.task
        waiting.elements += 1
        waiting.nbytes += len(data)
        self._owner.recharge(self, self.blocks.popleft(), 0)
        self._owner.pump()
        return block.offset, data

    def seek(self, offset: int, stop: int | None) -> None:
        """Request nothing more before `offset`. Blocks that are already on their way still come."""
        self.next_offset, self.stop = max(offset, self.next_offset), stop
        self._owner.activate(self)

    async def aclose(self) -> None:
        self.is_over = True
        await self._owner.discard(self)


class BlockPrefetcher:
    def __init__(self, scope: Scope, extents: Iterator[Extent], streams: int) -> None:
        self._scope = scope
        self._extents = extents
        self._streams = streams
        self._budget = scope.run.budget
        self._quota = self._budget.downloads
        self._unclaimed: deque[Download] = deque()
        self._active: dict[Download, None] = {}
        self._open: set[Download] = set()
        self._unpopulated: list[core.Block] = []
        self._held_bytes = self._local_bytes = self._requests = 0
        self._is_first_request = True
        self._is_pump_due = False
        self._max_requests = max_requests()
        self._quota.users += 1
        scope.on_close(self._close)

    def claim(self) -> Download:
        """The download of the next extent, which may be under way."""
        if not self._unclaimed:
            self._begin_next()
        return self._unclaimed.popleft()

    def begin(self, extent: Extent) -> Download:
        download = Download(self, extent)
        self._open.add(download)
        self.activate(download)
        return download

    def activate(self, download: Download) -> None:
        self._active[download] = None

    def pump(self) -> None:
        """Request blocks for as long as there is room."""
        for _ in range(REQUESTS_PER_TURN):
            if (
                self._requests >= self._max_requests
                or self._scope.is_closing
                or not (download := self._next_to_request())
            ):
                return
            size = self._size_for(download)
            if download.source.is_local and self._local_bytes >= max(LOCAL_PREFETCH_BYTES, self._streams * size):
                return
            # Each stream also has a block or two in later stages.
            limit = self._quota.fair_bytes - 2 * (self._streams - 1) * size
            if self._held_bytes + size > limit or self._quota.used + size > self._quota.limit:
                return
            self.request(download)
        if not self._is_pump_due:
            self._is_pump_due = True
            asyncio.get_running_loop().call_soon(self._pump_again)

    def _pump_again(self) -> None:
        self._is_pump_due = False
        self.pump()

    def request(self, download: Download) -> None:
        size = self._size_for(download)
        self._is_first_request = False
        block = _BlockRequest(download.next_offset, 0, download.source.is_local)
        self.recharge(download, block, max(size, MIN_CHARGE_BYTES))
        block.task = self._scope.spawn(self._fetch(download, block, size))
        block.task.add_done_callback(lambda task: self._finished(download, task))
        download.blocks.append(block)
        download.next_offset += size
        download.requests += 1
        download.is_probing = download.source.info.size is None and download.source.is_ranged
        self._requests += 1

    def recharge(self, download: Download, block: _BlockRequest, charge: int) -> None:
        change, block.charge = charge - block.charge, charge
        download.held_bytes += change
        self._held_bytes += change
        self._local_bytes += change if block.is_local else 0
        self._budget.charge(self._quota, change)

    async def discard(self, download: Download) -> None:
        await cancel_all(block.task for block in download.blocks)
        while download.blocks:
            self.recharge(download, download.blocks.pop(), 0)
        self._active.pop(download, None)
        await download.source.aclose()
        self._open.discard(download)

    def _begin_next(self) -> Download | None:
        if extent := next(self._extents, None):
            self._unclaimed.append(self.begin(extent))
        return self._unclaimed[-1] if extent else None

    def _next_to_request(self) -> Download | None:
        """The download to make the next request for: the stream with the least buffered, or else the next file."""
        streams, probes, is_full = self._active_downloads()
        best = min(
            (download for download in streams if download.can_request), key=attrgetter("held_bytes"), default=None
        )
        # Probes that turn out to be large files stay held until their turn, so they may take only part of the quota.
        may_probe = probes * FIRST_BLOCK_BYTES < self._quota.fair_bytes // 3
        if is_full or not may_probe or (best and not best.held_bytes):
            return best
        while len(self._unclaimed) < MAX_UNCLAIMED and (download := self._begin_next()):
            if download.wants_more:
                return download
        return best

    def _active_downloads(self) -> tuple[list[Download], int, bool]:
        """The downloads that have a stream, how many more are probing, and whether later files must wait."""
        streams: list[Download] = []
        finished, probes, is_full = [], 0, False
        for download in self._active:
            if download.is_probing and download.source.info.size is None:
                probes += 1
            elif not download.wants_more:
                finished.append(download)
            else:
                # The probes before it may be large files too, and would find the budget spent on this one.
                has_stream = len(streams) + probes < self._streams
                if has_stream:
                    streams.append(download)
                if is_full := not has_stream or len(streams) == self._streams:
                    break
        for download in finished:
            del self._active[download]
        return streams, probes, is_full

    def _size_for(self, download: Download) -> int:
        source, offset = download.source, download.next_offset
        limit = self._quota.fair_bytes // (4 * self._streams + 4)
        if source.is_local:
            size = min(LOCAL_PREFETCH_BYTES, max(256 << 10, 2 * LOCAL_PREFETCH_BYTES // self._streams), limit)
        else:
            # Downloads fill their whole quota, so the few blocks that later stages hold must fit beside it.
            # A larger budget makes larger requests, since each costs the loop a millisecond.
            size = max(source.block_bytes, min(MAX_BLOCK_BYTES, self._quota.fair_bytes // 48))
            size = min(size, limit, self._quota.fair_bytes // 32)
            is_probe = source.info.size is None and source.is_ranged
            if is_probe or self._is_first_request or not download.wants_more:
                size = min(size, FIRST_BLOCK_BYTES)
        if download.stop is not None and download.stop > offset:
            size = min(size, download.stop - offset + MIN_BLOCK_BYTES - 1)
        # Ends fall on multiples of the smallest block, which suits the page cache and ours.
        size = max(MIN_BLOCK_BYTES, size - size % MIN_BLOCK_BYTES) - offset % MIN_BLOCK_BYTES
        return size if source.info.size is None else min(size, source.info.size - offset)

    async def _fetch(self, download: Download, block: _BlockRequest, size: int) -> memoryview:
        memory = core.Block(size)
        if memory.is_fresh() and not block.is_local:
            self._unpopulated.append(memory)
            if len(self._unpopulated) == 1:
                self._scope.spawn(self._populate())
        buffer = memoryview(memory)
        count = await download.source.read_into(block.offset, buffer)
        if count < size:
            download.is_over = True
            if count < size * 3 // 4:
                self.recharge(download, block, max(count, MIN_CHARGE_BYTES))
                return memoryview(bytes(buffer[:count]))
        return buffer[:count]

    async def _populate(self) -> None:
        """Take blocks' page faults during the wait for their first byte, and not on the loop once bytes are coming."""
        # Not at once: it locks the address space, which the requests that go out with these need.
        await asyncio.sleep(POPULATE_DELAY_SECONDS)
        blocks, self._unpopulated = self._unpopulated, []
        thread = self._scope.root.memoize("pages", lambda root: root.thread_pool(1, "pages"))
        await thread.call(list, map(core.Block.populate, blocks))

    def _finished(self, download: Download, task: asyncio.Task[memoryview]) -> None:
        download.requests -= 1
        download.is_probing &= bool(download.requests) and download.source.is_ranged
        self._requests -= 1
        if task.cancelled() or task.exception():
            download.is_over = True
        else:
            self.pump()

    async def _close(self) -> None:
        self._quota.users -= 1
        self._unpopulated.clear()
        for download in list(self._open):
            await download.aclose()
