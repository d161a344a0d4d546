"""Reading a list of files: their blocks are prefetched together, and each is decompressed and split on its own."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aiorecords.engine import Chunk, Position, Scope
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.engine.cursor import Cursor, drop_first
from aiorecords.engine.prefetcher import Prefetcher
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.block_prefetcher import MIN_BLOCK_BYTES, BlockPrefetcher
from aiorecords.ops.reading.file_reader import FileReader, FileState, ReadOptions
from aiorecords.ops.reading.stages import unpack_metrics
from aiorecords.ops.round_robin import Input
from aiorecords.ops.sharding.files import FileSlice

MAX_PREFETCHED_FILES = 16
DECOMPRESSED_CHUNKS = 3
"""How many to prefetch where files are read one at a time. A head start on the next file uses a second thread."""


def open_files(
    scope: Scope,
    access: Access,
    options: ReadOptions,
    files: Sequence[FileSlice],
    streams: int,
    position_of: Callable[[int], Position | None],
    origin: Any = None,
) -> Prefetcher[Input]:
    """A cursor for each file that has a position, opened a few before it is needed. `streams` are read at a time."""
    chunk_bytes = min(CHUNK_BYTES, max(MIN_BLOCK_BYTES, scope.run.budget.downloads.limit // (8 * streams)))
    options = replace(options, chunk_bytes=chunk_bytes)

    def readers() -> Iterator[tuple[int, Position, FileReader]]:
        for number, file in enumerate(files):
            if position := position_of(number):
                yield number, position, FileReader(options, file, position.state)

    # Prefetching gets readers of its own. It may be thousands of files ahead, in a callback that could report no error.
    extents = (reader.extent(access.open(scope, files[number].info)) for number, _, reader in readers())
    blocks = BlockPrefetcher(scope, extents, streams)
    metrics = unpack_metrics(scope.metrics)

    async def inputs() -> AsyncGenerator[Input, None]:
        for number, position, reader in readers():
            own, download = scope.child(metrics), blocks.claim()
            stage = reader.chunks(own, blocks, download, partial(access.open, scope))
            cursor = Cursor(own, drop_first(own, stage, position.skip), position)
            yield Input(number, cursor.prefetch(DECOMPRESSED_CHUNKS if streams == 1 else 1, _count), origin)

    sizes = (access.known_size(scope, file.info) for file in files[:MAX_PREFETCHED_FILES])
    typical_bytes = max((size or chunk_bytes // 8 for size in sizes), default=1)
    depth = min(MAX_PREFETCHED_FILES, max(1, chunk_bytes // typical_bytes))
    return Prefetcher(scope, inputs(), lambda _: 0, depth=depth, min_depth=depth)


def _count(chunk: Chunk) -> int:
    """A chunk's count in the prefetch buffer. Uncompressed ones are cheap to make, so one fills it."""
    state: FileState = chunk.state
    return DECOMPRESSED_CHUNKS if state.compression == "none" else 1
