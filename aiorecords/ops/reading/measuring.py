"""Working out which shards one rank reads, with whatever sizes, counts and indexes that takes."""

import logging
from dataclasses import replace

from aiorecords.engine.plan import Part
from aiorecords.engine.scope import Scope
from aiorecords.formats.compression.streams import HEAD_BYTES, detect_compression
from aiorecords.formats.protocols import SplitterState
from aiorecords.formats.tfrecord.framing import TFRecordFormat
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.counts import counts_path, load_counts, save_counts
from aiorecords.ops.reading.file_reader import Unpacking
from aiorecords.ops.reading.indexes import IndexFinder
from aiorecords.ops.reading.streaming import open_shards
from aiorecords.ops.round_robin import Reopening
from aiorecords.ops.sharding.files import WHEEL, Shard, share_by_weight, share_evenly
from aiorecords.runtime.requests import max_files
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import map_ordered

MAX_SIZE_LOOKUPS = 2000
"""More unlisted files than this are taken to be of one size, which is near enough at that number."""

MIN_RANGE_BYTES = 1 << 20
"""A smaller file is shared record by record, which is more even and costs next to nothing more."""

log = logging.getLogger("aiorecords")


class Sharing:
    """Holds what one pass has learnt about a reader's files."""

    def __init__(self, scope: Scope, access: Access, unpacking: Unpacking, files: list[FileInfo]) -> None:
        self._scope = scope
        self._access = access
        self._unpacking = unpacking
        self._files = files
        self._indexes = IndexFinder(scope, access)
        self._indexed: dict[str, int] = {}

    async def whole_shards(self, parts: tuple[Part, ...]) -> list[Shard]:
        """A shard for each file, which knows its weight."""
        files = self._files
        if parts[0].even or sum(info.size is None for info in files) <= MAX_SIZE_LOOKUPS:
            files = await self._access.with_details(self._scope, files)
        else:
            return [Shard(replace(info, size=None)) for info in files]
        if not parts[0].even:
            return [Shard(info) for info in files]
        counts = await self.indexed_counts(files)
        missing = [info for info, count in zip(files, counts, strict=True) if count is None]
        counted = iter(await self._count(missing) if missing else ())
        return [Shard(info, range(next(counted) if n is None else n)) for info, n in zip(files, counts, strict=True)]

    async def share(self, shards: list[Shard], parts: tuple[Part, ...]) -> list[Shard]:
        for part in parts:
            shards = share_evenly(shards, part) if part.even else share_by_weight(shards, part)
        return [await self._narrowed(shard) if shard.arc or shard.records else shard for shard in shards]

    async def indexed_counts(self, files: list[FileInfo]) -> list[int | None]:
        """Each file's count by its index. If the first has none, the others are not asked."""

        async def count(info: FileInfo) -> int | None:
            boundaries = await self._indexes.boundaries(info)
            if boundaries is None:
                return None
            self._indexed[info.name] = len(boundaries) - 1
            return len(boundaries) - 1

        # An index counts damaged records too, which skipping would not deliver.
        can_use = isinstance(self._unpacking.format, TFRecordFormat) and not self._unpacking.on_skip
        first = await count(files[0]) if can_use else None
        if first is None:
            return [None] * len(files)
        return [first, *await map_ordered(count, files[1:], limit=max_files())]

    async def _narrowed(self, shard: Shard) -> Shard:
        """The same records, and where possible the bytes that hold them."""
        info = shard.info
        if shard.records and len(shard.records) < self._indexed.get(info.name, 0):
            boundaries = await self._indexes.boundaries(info)
            if boundaries is None:
                return shard
            start, stop = (int(boundaries[number]) for number in (shard.records.start, shard.records.stop))
            return replace(shard, start=SplitterState(start, shard.records.start), stop_offset=stop)
        if shard.arc and info.size and await self._has_byte_ranges(info, info.size):
            return Shard(info, byte_range=(info.size * shard.arc[0] // WHEEL, info.size * shard.arc[1] // WHEEL))
        return shard

    async def _has_byte_ranges(self, info: FileInfo, size: int) -> bool:
        form, compression = self._unpacking.format, self._unpacking.compression
        if size < MIN_RANGE_BYTES or not form.range_splitter(info.name, 0, size, size, None, None):
            return False
        if compression == "auto":
            head = await read_whole(self._access.open(self._scope, info), HEAD_BYTES)
            compression = detect_compression(head, form.is_uncompressed)
        return compression == "none"

    async def _count(self, files: list[FileInfo]) -> list[int]:
        scope, unpacking = self._scope, self._unpacking
        reading = f"{unpacking.format.identity()!s} {unpacking.compression} {bool(unpacking.on_skip)}"
        path = await scope.work(counts_path, self._access.cache_dir, reading, files)
        counts = await scope.work(load_counts, path) if path else None
        if counts is not None and len(counts) == len(files):
            return counts
        log.warning(
            "Counting the records of %d files, starting with %s, for an even split. The counts are remembered; "
            "index files would spare this pass.",
            len(files),
            files[0].name,
        )
        own = scope.child(scope.meter.input("", "count"))
        # Damage is counted and logged when the records are read for use.
        quiet = replace(unpacking, on_skip=unpacking.on_skip and (lambda _: None))
        counts = []
        async for child in open_shards(own, self._access, quiet, list(map(Shard, files)), 1, Reopening.of(None)):
            counts.append(0)
            while chunk := await child.cursor.pull():
                counts[-1] += len(chunk.items)
            await child.cursor.aclose()
        await own.aclose()
        if path:
            await scope.work(save_counts, path, counts)
        return counts
