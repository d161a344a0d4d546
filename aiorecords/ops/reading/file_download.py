"""One file's blocks, in order, and the memory that they are charged for."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from aiorecords.engine import Scope
from aiorecords.engine.budget import Share
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.reading.scheduler import DownloadScheduler
from aiorecords.ops.reading.stages import disk_metrics, network_metrics
from aiorecords.storage.source import Source
from aiorecords.storage.tasks import cancel_all

MIN_BLOCK_BYTES = 64 << 10
"""Also what a block counts for at least, which bounds how many small files are under way."""
MAX_OPEN_FILES = 32
"""With more downloads than this, local files are opened for each block."""

_END = memoryview(b"")


class Extent(NamedTuple):
    """The bytes of `source` that are worth prefetching. Any others can still be read."""

    source: Source
    start: int = 0
    stop: int | None = None


@dataclass(slots=True, eq=False)
class _BlockRequest:
    offset: int
    size: int
    is_local: bool
    charge: int = 0
    task: asyncio.Task[memoryview] = field(init=False)


class DownloadGroup(ABC):
    """The downloads of one reader, and their totals."""

    def __init__(self, scope: Scope, scheduler: DownloadScheduler, share: Share) -> None:
        self.scope, self.scheduler, self.share = scope, scheduler, share
        self.open: set[Download] = set()
        self.active: dict[Download, None] = {}
        """Those that may have more to prefetch, in the order of their files."""
        self.waiting: dict[Download, None] = {}
        """Those whose file could use a block that has not been requested."""
        self.needed = self.held_bytes = self.local_bytes = 0
        self.elements = self.element_bytes = 0
        """How many elements the blocks have given so far, and from how many bytes."""

    def begin(self, extent: Extent) -> "Download":
        return Download(self, extent)

    @abstractmethod
    def changed(self) -> None:
        """Called when there may be more to request."""

    @abstractmethod
    def note_read(self, nbytes: int) -> None:
        """Called when a file's reader has taken a block."""

    @abstractmethod
    def request_now(self, download: "Download") -> None:
        """Request the next block, whatever the budget."""


class Download:
    """Blocks are requested when the scheduler has room for them, or at once while the file `is_needed`."""

    def __init__(self, group: DownloadGroup, extent: Extent) -> None:
        self.source, self.next_offset, self.stop = extent
        self.held_bytes = 0
        """Requested and not yet read."""
        self.is_needed = False
        self._group = group
        self._blocks: deque[_BlockRequest] = deque()
        self._requests = self._working_bytes = self._uncounted_bytes = 0
        self._read_sizes = 0, 0
        self._is_over = False
        """The end was seen, a request failed, or it was closed."""
        self._progress = asyncio.Event()
        group.open.add(self)
        group.active[self] = None
        group.scheduler.open_files += 1

    @property
    def has_more(self) -> bool:
        size = self.source.info.size
        return not self._is_over and (size is None or self.next_offset < size)

    @property
    def wants_more(self) -> bool:
        return self.has_more and (self.stop is None or self.next_offset < self.stop)

    @property
    def is_probing(self) -> bool:
        """Whether a request that will reveal the size is in flight."""
        return self._requests > 0 and self.source.info.size is None and self.source.is_ranged

    @property
    def can_prefetch(self) -> bool:
        return self.wants_more and (self.source.is_ranged or not self._requests) and not self.is_probing

    @contextlib.contextmanager
    def needed(self) -> Iterator[None]:
        """The time during which the reader's output waits for this file."""
        self.is_needed = True
        self._group.needed += 1
        self._progress.set()
        self._group.changed()
        try:
            yield
        finally:
            self.is_needed = False
            self._group.needed -= 1

    async def until_needed(self) -> None:
        while not self.is_needed:
            self._progress.clear()
            await self._progress.wait()

    async def read(self, metrics: StageMetrics, *, at_once: bool, is_kept: bool) -> tuple[int, memoryview]:
        """The next block and its offset. The block is empty at the end. `is_kept` if elements will be views of it."""
        group = self._group
        while not self._blocks and self.has_more:
            if self.is_needed or at_once:
                group.request_now(self)
            else:
                group.waiting[self] = None
                group.changed()
                self._progress.clear()
                await self._progress.wait()
        if not self._blocks:
            return self.next_offset, _END
        block = self._blocks[0]
        waiting = (disk_metrics if block.is_local else network_metrics)(metrics)
        with waiting.awaited:
            data = await block.task
        waiting.elements += 1
        waiting.nbytes += len(data)
        self._recharge(self._blocks.popleft(), 0)
        # Later stages hold about two blocks, beside the one that their queue counts.
        kept = (self._read_sizes[1], len(data)) if is_kept else (0, 0)
        self._charge(sum(kept) - sum(self._read_sizes))
        self._read_sizes = kept
        self._uncounted_bytes += len(data)
        group.note_read(len(data))
        return block.offset, data

    def note_elements(self, count: int) -> None:
        """What the blocks that were read since the last call have given."""
        self._group.elements += count
        self._group.element_bytes += self._uncounted_bytes
        self._uncounted_bytes = 0
        self._group.changed()

    def note_working_memory(self, nbytes: int) -> None:
        """What the file's reader holds between blocks."""
        self._charge(nbytes - self._working_bytes)
        self._working_bytes = nbytes

    def seek(self, offset: int, stop: int | None) -> None:
        """Request nothing more before `offset`. Blocks that are already on their way still come."""
        self.next_offset, self.stop = max(offset, self.next_offset), stop
        self._group.active[self] = None
        self._group.changed()

    def request(self, size: int) -> None:
        block = _BlockRequest(self.next_offset, size, self.source.is_local)
        self._recharge(block, max(size, MIN_BLOCK_BYTES))
        block.task = self._group.scope.spawn(self._fetch(block))
        block.task.add_done_callback(partial(self._finished, size, block.is_local))
        if not block.is_local:
            self._group.scheduler.count_request(size, 1)
        self._blocks.append(block)
        self.next_offset += size
        self._requests += 1
        self._group.waiting.pop(self, None)
        self._progress.set()

    async def aclose(self) -> None:
        group, self._is_over = self._group, True
        group.active.pop(self, None)
        group.waiting.pop(self, None)
        await cancel_all(block.task for block in self._blocks)
        while self._blocks:
            self._recharge(self._blocks.pop(), 0)
        self._charge(-sum(self._read_sizes) - self._working_bytes)
        self._read_sizes, self._working_bytes = (0, 0), 0
        await self.source.aclose()
        if self in group.open:
            group.open.remove(self)
            group.scheduler.open_files -= 1
            group.changed()

    async def _fetch(self, block: _BlockRequest) -> memoryview:
        buffer = self._group.scheduler.new_block(block.size, is_local=block.is_local)
        count = await self.source.read_into(block.offset, buffer)
        if self._group.scheduler.open_files > MAX_OPEN_FILES:
            self.source.rest()
        if count < block.size:
            self._is_over = True
            if count < block.size * 3 // 4:
                self._recharge(block, max(count, MIN_BLOCK_BYTES))
                return memoryview(bytes(buffer[:count]))
        return buffer[:count]

    def _finished(self, size: int, is_local: bool, task: asyncio.Task[memoryview]) -> None:
        self._requests -= 1
        self._is_over |= task.cancelled() or task.exception() is not None
        if not is_local:
            self._group.scheduler.count_request(size, -1)
        self._group.changed()

    def _recharge(self, block: _BlockRequest, charge: int) -> None:
        change, block.charge = charge - block.charge, charge
        self.held_bytes += change
        self._group.held_bytes += change
        self._group.local_bytes += change if block.is_local else 0
        self._charge(change)

    def _charge(self, nbytes: int) -> None:
        self._group.scope.run.budget.charge(self._group.share.quota, nbytes)


class RangesDownload(Download):
    """Exactly the ranges that are added, in that order. Until the first `add`, it keeps its place among the files."""

    def __init__(self, group: DownloadGroup, source: Source) -> None:
        super().__init__(group, Extent(source, 0, 0))
        self._ranges: deque[range] = deque()
        self._is_planned = False

    @property
    def has_more(self) -> bool:
        return not self._is_over and self.next_offset != self.stop

    @property
    def is_probing(self) -> bool:
        return not self._is_planned

    def add(self, ranges: Iterable[range]) -> None:
        self._ranges += ranges
        self._is_planned = True
        self._advance()
        if not self._is_over:
            self.seek(self.next_offset, self.stop)

    def request(self, size: int) -> None:
        rest = (self.stop or 0) - self.next_offset
        super().request(rest if rest <= size + 2 * MIN_BLOCK_BYTES else size)
        self._advance()

    def _advance(self) -> None:
        if self.next_offset == self.stop and self._ranges:
            self.next_offset, self.stop = self._ranges[0].start, self._ranges.popleft().stop
