"""Finding the sizes, record counts and offsets that assigning files to ranks needs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aiorecords.engine import Scope
from aiorecords.engine.checkpoint.state import START
from aiorecords.formats.compression.streams import HEAD_BYTES, detect_compression
from aiorecords.formats.protocols import SplitterState
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.counts import counts_path, load_counts, save_counts
from aiorecords.ops.reading.file_reader import ReadOptions
from aiorecords.ops.reading.indexes import IndexFinder
from aiorecords.ops.reading.open_files import open_files
from aiorecords.ops.sharding.files import HASH_SPACE, FileSlice, FileSlices
from aiorecords.runtime.requests import max_files
from aiorecords.storage.file_table import FileTable
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import map_ordered
from aiorecords.versioning import bumped_versions

MAX_SIZE_LOOKUPS = 2000
"""More unlisted files than this are taken to be of one size, which is near enough at that number."""

MIN_RANGE_BYTES = 1 << 20
"""A smaller file is shared record by record, which is more even and costs next to nothing more."""

log = logging.getLogger("aiorecords")


class FileSizer:
    """Measures one reader's files, and remembers for the iteration which of them have indexes."""

    def __init__(self, scope: Scope, access: Access, options: ReadOptions) -> None:
        self._scope = scope
        self._access = access
        self._options = options
        self._indexes = IndexFinder(scope, access)
        self._indexed: dict[str, int] = {}

    async def whole_files(self, files: FileTable, with_counts: bool) -> FileSlices:
        """A slice for each whole file, with its size in bytes or else its record count."""
        unsized = np.count_nonzero(files.sizes() < 0)
        if not with_counts and unsized > MAX_SIZE_LOOKUPS:
            return FileSlices.of(files, hides_sizes=True)
        if unsized:
            files = FileTable.of(await self._access.with_metadata(self._scope, files))
        if not with_counts:
            return FileSlices.of(files)
        counts = list(zip(files, await self.indexed_counts(files), strict=True))
        missing = [info for info, count in counts if count is None]
        counted = iter(await self._count(missing) if missing else ())
        return FileSlices.of(files, [next(counted) if count is None else count for _, count in counts])

    async def indexed_counts(self, files: Sequence[FileInfo]) -> list[int | None]:
        """Each file's record count by its index. If the first file has none, the others are not tried."""

        async def count(info: FileInfo) -> int | None:
            boundaries = await self._indexes.boundaries(info)
            if boundaries is None:
                return None
            self._indexed[info.name] = len(boundaries) - 1
            return self._indexed[info.name]

        # An index counts corrupt records too, which skipping would not deliver.
        first = await count(files[0]) if self._options.format.has_indexes and not self._options.on_skip else None
        if first is None:
            return [None] * len(files)
        return [first, *await map_ordered(count, files[1:], limit=max_files())]

    async def with_offsets(self, file: FileSlice) -> FileSlice:
        """`file`, with the range of bytes to read if that can be less than the whole file."""
        info = file.info
        if file.records and len(file.records) < self._indexed.get(info.name, 0):
            boundaries = await self._indexes.boundaries(info)
            if boundaries is None:
                return file
            start, stop = (int(boundaries[number]) for number in (file.records.start, file.records.stop))
            return replace(file, start=SplitterState(start, file.records.start), stop_offset=stop)
        if file.hash_range and info.size and await self._has_byte_ranges(info, info.size):
            low, high = (info.size * bound // HASH_SPACE for bound in file.hash_range)
            return FileSlice(info, byte_range=(low, high))
        return file

    async def _has_byte_ranges(self, info: FileInfo, size: int) -> bool:
        form, compression = self._options.format, self._options.compression
        if size < MIN_RANGE_BYTES or not form.range_splitter(info.name, 0, size, size, None, None):
            return False
        if compression == "auto":
            head = await read_whole(self._access.open(self._scope, info), HEAD_BYTES)
            compression = detect_compression(head, form.is_uncompressed)
        return compression == "none"

    async def _count(self, files: Sequence[FileInfo]) -> list[int]:
        """Record counts from the disk cache, or else by reading the files."""
        scope, options = self._scope, self._options
        key = [options.format.identity(), options.compression, bool(options.on_skip)]
        reading = " ".join(map(str, [*key, *bumped_versions([options.format.name])]))
        path = await scope.work(counts_path, self._access.cache_dir, reading, files)
        counts = await scope.work(load_counts, path) if path else None
        if counts is not None and len(counts) == len(files):
            return counts
        log.warning(
            "Counting the records of %d files, starting with %s, for an even split. The counts are remembered; "
            "index files would spare this read.",
            len(files),
            files[0].name,
        )
        own = scope.child(scope.metrics.input("", "count"))
        # Corruption is counted and logged when the records are read for use.
        quiet = replace(options, on_skip=options.on_skip and (lambda _: None))
        counts = []
        async for file in open_files(own, self._access, quiet, list(map(FileSlice, files)), 1, lambda _: START):
            counts.append(0)
            while chunk := await file.cursor.pull():
                counts[-1] += len(chunk.items)
            await file.cursor.aclose()
        await own.aclose()
        if path:
            await scope.work(save_counts, path, counts)
        return counts
