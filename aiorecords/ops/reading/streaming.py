"""Reading a list of shards: fetched ahead together, unpacked each on its own, and interleaved."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aiorecords.engine.chunk import CHUNK_BYTES, Chunk, Position
from aiorecords.engine.cursor import Cursor, skipping
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.formats.protocols import Format
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.block_prefetcher import MIN_BLOCK_BYTES, ReadAhead
from aiorecords.ops.reading.file_reader import ShardReader, Unpacking, inflate_head
from aiorecords.ops.round_robin import Child, Reopening
from aiorecords.ops.sharding.files import Shard
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.source import FileInfo, Source

MAX_SHARDS_AHEAD = 16
INFLATED_CHUNKS_AHEAD = 3
"""One file is inflated by one thread. Where files are read one at a time, a head start on the next uses another."""

_UNPACKING = "unpack", "Raise cycle_length so that several files are unpacked at once, or store them as zstd or plain."


def open_shards(
    scope: Scope,
    access: Access,
    unpacking: Unpacking,
    shards: Sequence[Shard],
    lanes: int,
    reopening: Reopening,
    anchor: Any = None,
) -> Ahead[Child]:
    """A cursor for each shard that `reopening` asks for, opened a few before it is needed."""
    chunk_bytes = min(CHUNK_BYTES, max(MIN_BLOCK_BYTES, scope.run.budget.downloads.limit // (8 * lanes)))
    unpacking = replace(unpacking, chunk_bytes=chunk_bytes)

    def readers() -> Iterator[tuple[int, Position, ShardReader]]:
        for number in range(len(shards)):
            if position := reopening.position_of(number):
                yield number, position, ShardReader(unpacking, shards[number], position[0])

    # Read-ahead gets readers of its own. It may be thousands of files ahead, in a callback that could report no error.
    extents = (reader.extent(access.open(scope, shards[number].info)) for number, _, reader in readers())
    ahead = ReadAhead(scope, extents, lanes)
    meter = scope.meter.input("", *_UNPACKING)

    async def children() -> AsyncGenerator[Child, None]:
        for number, position, reader in readers():
            own, download = scope.child(meter), ahead.claim()
            stage = reader.chunks(own, ahead, download, partial(_reopen, scope, access, download.source))
            own.on_close(stage.aclose)
            cursor = Cursor(own, skipping(stage, position[1]), position)
            yield Child(number, cursor.read_ahead(INFLATED_CHUNKS_AHEAD if lanes == 1 else 1, _count), anchor)

    sizes = (access.known_size(scope, shard.info) for shard in shards[:MAX_SHARDS_AHEAD])
    typical_bytes = max((size or chunk_bytes // 8 for size in sizes), default=1)
    depth = min(MAX_SHARDS_AHEAD, max(1, chunk_bytes // typical_bytes))
    return Ahead(scope, children(), lambda _: 0, depth=depth, floor=depth)


def _count(chunk: Chunk) -> int:
    return INFLATED_CHUNKS_AHEAD if chunk.mark.compression == "none" else 1


def _reopen(scope: Scope, access: Access, source: Source) -> Source:
    return access.open(scope, source.info)


async def prepared_format(
    scope: Scope, access: Access, form: Format, compression: str, files: list[FileInfo]
) -> Format:
    """`form`, with what it infers taken from the first file that has elements. Every rank and epoch sees the same."""
    if not form.sample_bytes:
        return form
    # Compression can make data a little longer, and gives its output a block at a time.
    limit = 2 * form.sample_bytes + (256 << 10)
    for info in files:
        stored = await read_whole(access.open(scope, info), limit)
        sample, is_cut = await scope.work(inflate_head, stored, info.name, compression, form, form.sample_bytes)
        if sample:
            prepared = await scope.work(form.inferred, info.name, sample, not is_cut and len(stored) < limit)
            # A file with only a header settles nothing.
            if prepared is not form:
                return prepared
    return form.inferred(files[0].name, b"", True)
