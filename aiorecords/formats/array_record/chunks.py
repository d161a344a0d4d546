"""Stored chunks to packed records, a run of chunks at a time: verify, decompress, split. See kernels/riegeli.h.

By default every record is a chunk, so nothing here may cost Python's time for each one.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.formats.array_record import codecs
from aiorecords.formats.compression.wrappers import DecompressionError
from aiorecords.formats.record_blocks import Undecodable
from aiorecords.formats.records import LENGTH, TABLE_WIDTH, UNKNOWN, Records
from aiorecords.values.composite import Indices

MAX_CHUNK_BYTES = 1 << 30
"""The most that the records of one chunk may hold, unless `max_record_bytes` is more."""
RUN_BYTES = 4 << 20
MAX_RUN_CHUNKS = 16 << 10

TRANSPOSED = (
    "it was written with the transpose option, whose encoding is not documented and cannot be read here. "
    "Read it with the array_record package, and write it again without that option."
)
_ONE = np.ones(1, np.int64)
_ROW_BYTES = 8 * TABLE_WIDTH
_COPY_AGAIN = "The file is corrupt. Copy it again."
# By the statuses in kernels/riegeli.h.
_PROBLEMS = {
    1: f"the chunk there is longer than the room that it has. {_COPY_AGAIN}",
    2: f"the header of the chunk there does not match its checksum. {_COPY_AGAIN}",
    3: f"a block header in the chunk there does not match its checksum or its position. {_COPY_AGAIN}",
    4: f"the data of the chunk there does not match its checksum. {_COPY_AGAIN}",
    5: TRANSPOSED,
    6: f"the chunk there does not hold the records that the footer lists. {_COPY_AGAIN}",
    7: "the chunk there matches its checksums, but its sizes do not add up. Write the file again.",
    8: "the chunk there has an unknown compression. Write the file again with zstd, Brotli, Snappy or none.",
}
_MALFORMED = 7


def chunk_limit(max_record_bytes: int) -> int:
    return max(max_record_bytes, MAX_CHUNK_BYTES)


def too_large(count: int, max_record_bytes: int) -> str:
    """What to say of a chunk of `count` records that passes its limit."""
    if count == 1:
        return f"it is longer than max_record_bytes={max_record_bytes}. Raise that limit if that is expected."
    return (
        f"the chunk there holds more than {chunk_limit(max_record_bytes):,} bytes, and must be decoded whole. "
        "Write the file with a smaller group_size, or raise max_record_bytes to the chunk's size."
    )


class _ChunkRun(NamedTuple):
    """What `core.open_chunks` returns."""

    status: int
    codec: int
    chunk_count: int
    part_count: int
    records: int
    value_bytes: int
    data: core.Block
    chunks: core.Block
    parts: core.Block
    part_bytes: core.Block


def decode_chunks(chunks: Records, counts: Indices, max_record_bytes: int) -> Iterator[Records | Undecodable]:
    """As `RecordBlocksFormat.decode_blocks`."""
    at, width, limits = 0, MAX_RUN_CHUNKS, _limits(max_record_bytes)
    while at < len(chunks):
        rows = chunks.table[at : at + width]
        run = _ChunkRun(*core.open_chunks(chunks.buffers, rows, counts[at : at + width], limits))
        taken = max(1, run.chunk_count)
        decoded: Iterable[Records | Undecodable] | None
        if run.status:
            decoded = [Undecodable(int(counts[at]), _PROBLEMS.get(run.status) or too_large(counts[at], limits[0]))]
        else:
            decoded = _decoded(run, rows[:taken], max_record_bytes)
        del run
        if decoded is None:  # Find the one that is at fault.
            width = taken // 2
            continue
        at, width = at + taken, min(MAX_RUN_CHUNKS, 2 * taken + 16)
        yield from decoded


def decode_single(chunk: memoryview, table: Indices, max_record_bytes: int) -> bytes | None:
    """As `RecordBlocksFormat.decode_single`, for zstd. It makes no array, since each costs as much as decoding."""
    status, codec, _, _, _, size, data, _, parts, sizes = core.open_chunks(
        (chunk,), table, _ONE, _limits(max_record_bytes)
    )
    if status or codec != codecs.ZSTD or not size or not codecs.has_libzstd():
        return None
    output = memoryview(core.Block(size))
    is_valid = core.decompress_zstd((data,), memoryview(parts)[:_ROW_BYTES], memoryview(sizes)[:8], output)
    return bytes(output) if is_valid else None


def chunk_at(stored: memoryview, offset: int, max_bytes: int) -> Records | Undecodable:
    """The chunk that `stored` starts with, however many records it has."""
    chunk = Records((stored,), np.array([[0, 0, len(stored), UNKNOWN, 0, offset]], np.int64))
    first, *others = decode_chunks(chunk, np.array([-1], np.int64), max_bytes)
    return next((part for part in others if isinstance(part, Undecodable)), first)


def _limits(max_record_bytes: int) -> tuple[int, int, int]:
    most = min(max_record_bytes, 1 << 56)
    return most, chunk_limit(most), RUN_BYTES


def _decoded(run: _ChunkRun, rows: Indices, max_record_bytes: int) -> Iterable[Records | Undecodable] | None:
    """None if one of several chunks is malformed, although it matches its checksums."""
    parts = Records((run.data,), np.ndarray((run.part_count, TABLE_WIDTH), np.int64, memoryview(run.parts)))
    table, longest, problem = arrays.empty((run.records, TABLE_WIDTH), np.int64), -1, _PROBLEMS[_MALFORMED]
    try:
        parts = codecs.decompress(run.codec, parts, np.ndarray(run.part_count, np.int64, memoryview(run.part_bytes)))
        longest = core.split_chunks(parts.buffers, parts.table, run.chunks, rows, table)
    except DecompressionError:
        problem = f"the chunk there is not valid {codecs.NAMES[run.codec]} data. Write the file again."
    if longest < 0:
        return None if len(rows) > 1 else [Undecodable(run.records, problem)]
    records = Records(parts.buffers, table, run.value_bytes + table.nbytes)
    if parts.buffers[0] is run.data and len(memoryview(run.data)) > 2 * records.nbytes:
        records = records.compact()  # Or the room for padding would stay in memory without being counted.
    return [records] if longest <= max_record_bytes else _within(records, max_record_bytes)


def _within(records: Records, max_record_bytes: int) -> Iterator[Records | Undecodable]:
    start = 0
    for row in [*np.flatnonzero(records.table[:, LENGTH] > max_record_bytes).tolist(), len(records)]:
        if start < row:
            yield records.slice(start, row).compact()
        if row < len(records):
            yield Undecodable(1, too_large(1, max_record_bytes))
        start = row + 1
