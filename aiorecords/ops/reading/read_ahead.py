"""Which blocks a reader will need, across the ranges of a file and across files.

There is one stream for each file in the reader's cycle. A stream requests its file front to back and then moves on to
the next file, and those with the fewest bytes buffered go first. That is about the order in which they are used.
"""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from operator import attrgetter

from aiorecords.engine import Scope
from aiorecords.engine.budget import Share
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.ops.reading.file_download import MIN_BLOCK_BYTES, Download, DownloadGroup, Extent
from aiorecords.ops.reading.scheduler import BlockClient, DownloadScheduler, Need

MAX_BLOCK_BYTES = 16 << 20
FIRST_BLOCK_BYTES = 256 << 10
"""For the blocks that the consumer first waits for while others share the link."""
PROBE_BYTES = 512 << 10
"""For a file of unknown size."""
MIN_PROBES = 48
"""Probes shrink until this many fit the link's window, since the files may be small."""
LOCAL_PREFETCH_BYTES = 2 * CHUNK_BYTES
"""Also the largest local block. More than this would only leave the CPU's cache before it is parsed."""
MAX_UNCLAIMED = 4096


class ReadAhead(DownloadGroup, BlockClient):
    def __init__(self, scope: Scope, extents: Iterator[Extent], files: int, streams: int) -> None:
        scheduler = scope.root.memoize(DownloadScheduler, DownloadScheduler)
        super().__init__(scope, scheduler, Share(scope.run.budget.downloads, scope.settings.weight))
        self.serves_later_files = False
        """Whether a file gets its blocks before its turn, because it takes a thread long to use them."""
        self._extents = extents
        self._streams = streams
        self._unclaimed: deque[Download] = deque()
        self._turns: deque[Download] = deque()
        self._first_blocks = streams
        self._min_probes = min(MIN_PROBES, files)
        self._probe_bytes = PROBE_BYTES
        """Less while the files are small, so that more of them fit the link's window."""
        self._read_bytes = 0
        self._last_reads: deque[int] = deque()
        scheduler.streams += streams
        scope.on_close(self._close)

    @property
    def stream_bytes(self) -> int:
        """What one stream may hold in each of its stages.

        Every reader gets blocks of an even part of the budget, however seldom it is read, since a request costs the
        same at any size.
        """
        own = self.share.nbytes // (4 * self._streams + 4)
        return max(MIN_BLOCK_BYTES, own, self.share.quota.limit // (4 * self.scheduler.streams + 4))

    def claim(self) -> Download:
        """The download of the next extent, which may be under way."""
        if not self._unclaimed:
            self._begin_next()
        return self._unclaimed.popleft()

    def changed(self) -> None:
        if not self.scope.is_closing:
            self._update_cover()
            self.scheduler.wake(self)

    def note_read(self, nbytes: int) -> None:
        self._read_bytes += nbytes
        self._probe_bytes = min(PROBE_BYTES, max(MIN_BLOCK_BYTES, 2 * nbytes, self._probe_bytes * 3 // 4))
        # Later stages take a stream's first two blocks whether or not anything wants them, so those show no demand.
        self._last_reads.append(nbytes)
        if len(self._last_reads) > 2 * self._streams:
            self.share.consume(self._last_reads.popleft())
        self.changed()

    def next_need(self) -> Need | None:
        if self.scope.is_closing or self.held_bytes >= (to_wanted := self._bytes_to_wanted()):
            return None
        waiting = next(iter(self.waiting), None) if self.serves_later_files and to_wanted > self.share.nbytes else None
        if not (download := waiting or self._next_in_turn()):
            return None
        size, is_local = self._size_for(download), download.source.is_local
        if is_local and not waiting and self.local_bytes >= max(LOCAL_PREFETCH_BYTES, self._streams * size):
            return None
        # A cycle needs a block of every stream before it comes round, and a long record needs many at once.
        is_urgent = self.needed > 0 and not waiting and (download.is_needed or not download.held_bytes)
        is_urgent = is_urgent and self.held_bytes < max(self.share.nbytes // 4, self._streams * size)
        if not is_urgent and self.held_bytes + size > self.share.nbytes:
            return None
        return Need(size, is_local, is_urgent, partial(self._request, download, size))

    def request_now(self, download: Download) -> None:
        self._request(download, self._size_for(download))

    def _request(self, download: Download, size: int) -> None:
        if self._turns and self._turns[0] is download:
            self._turns.popleft()
        self._first_blocks -= 1
        download.request(size)
        self._update_cover()

    def _update_cover(self) -> None:
        self.cover = self.held_bytes / self.share.fraction

    def _bytes_to_wanted(self) -> float:
        """How far `take` lets blocks be requested. Once its count proves too low, that doubles with each round."""
        wanted, used = self.scope.settings.wanted, self._read_bytes
        if wanted == math.inf:
            return wanted
        if not self.elements:
            return max(used, min(wanted, self._streams) * FIRST_BLOCK_BYTES)
        missing = wanted * self.element_bytes / self.elements - used
        return missing + MIN_BLOCK_BYTES if missing > 0 else -missing - 2 * FIRST_BLOCK_BYTES * self._streams

    def _begin_next(self) -> Download | None:
        if extent := next(self._extents, None):
            self._unclaimed.append(self.begin(extent))
        return self._unclaimed[-1] if extent else None

    def _next_in_turn(self) -> Download | None:
        while self._turns and not self._turns[0].can_prefetch:
            self._turns.popleft()
        if not self._turns:
            self._turns += self._next_turns()
        return self._turns[0] if self._turns else None

    def _next_turns(self) -> list[Download]:
        """The streams with the least buffered, or else the next files. Several, since finding them looks at all."""
        streams, probes, is_full = self._active_downloads()
        best = sorted((download for download in streams if download.can_prefetch), key=attrgetter("held_bytes"))
        count = self._streams // 4 + 1
        if is_full or not self._may_probe(probes) or (best and not best[0].held_bytes):
            return [download for download in best[:count] if download.held_bytes <= 2 * best[0].held_bytes]
        begun: list[Download] = []
        count = max(1, min(count, self._streams - len(streams) - probes))
        while len(begun) < count and len(self._unclaimed) < MAX_UNCLAIMED and (download := self._begin_next()):
            begun += [download] if download.wants_more else []
        return begun or best[: self._streams // 4 + 1]

    def _may_probe(self, probes: int) -> bool:
        # Probes that turn out to be large files stay held until their turn, so they may take only part of the share.
        return probes < self._streams or probes * self._probe_bytes < self.share.nbytes // 3

    def _active_downloads(self) -> tuple[list[Download], int, bool]:
        """The downloads that have a stream, how many more are probing, and whether later files must wait."""
        streams: list[Download] = []
        finished, probes, is_full = [], 0, False
        for download in self.active:
            if download.is_probing:
                probes += 1
            elif not download.wants_more:
                finished.append(download)
            else:
                # The probes before it may be large files too, and would find the budget spent on this one.
                has_stream = len(streams) + probes < self._streams
                has_stream |= download.source.info.size is None and not download.next_offset and self._may_probe(probes)
                if has_stream:
                    streams.append(download)
                if is_full := not has_stream or len(streams) == self._streams:
                    break
        for download in finished:
            del self.active[download]
        return streams, probes, is_full

    def _size_for(self, download: Download) -> int:
        source, offset, link = download.source, download.next_offset, self.scheduler.link
        if source.is_local:
            size = min(LOCAL_PREFETCH_BYTES, max(256 << 10, 2 * LOCAL_PREFETCH_BYTES // self._streams))
        else:
            # A larger budget makes larger requests, since each costs the loop a millisecond. But downloads fill their
            # whole quota, and the few blocks that later stages hold must fit beside it.
            size = max(source.block_bytes, min(MAX_BLOCK_BYTES, self.share.nbytes // 48))
            size = min(size, self.share.quota.limit // 32, link.window_bytes // max(link.width, self._streams))
            if source.info.size is None and source.is_ranged:
                size = min(size, self._probe_bytes, link.window_bytes // self._min_probes)
            elif self._first_blocks > 0 or not download.wants_more:
                size = min(size, FIRST_BLOCK_BYTES)
        for_take = max(FIRST_BLOCK_BYTES, (self._bytes_to_wanted() - self.held_bytes) / self._streams)
        size = int(min(size, self.stream_bytes, for_take))
        if download.stop is not None and download.stop > offset:
            size = min(size, download.stop - offset + MIN_BLOCK_BYTES // 2)
        # Ends fall on multiples of the smallest block, which suits the page cache and ours.
        size = max(1, round(size / MIN_BLOCK_BYTES)) * MIN_BLOCK_BYTES - offset % MIN_BLOCK_BYTES
        rest = math.inf if source.info.size is None else source.info.size - offset
        return int(rest) if rest <= size + MIN_BLOCK_BYTES else size

    async def _close(self) -> None:
        self.scheduler.streams -= self._streams
        self.share.close()
        for download in list(self.open):
            await download.aclose()
        self.scheduler.forget(self)
