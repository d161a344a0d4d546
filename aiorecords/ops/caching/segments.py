"""A segment is a file of frames, and a frame is a checksummed run of elements. docs/caching.md has the format."""

import os
import struct
from collections.abc import Iterator

from aiorecords._native import core
from aiorecords.engine import Chunk
from aiorecords.formats.serialization import decode_items, encode_items
from aiorecords.storage.cache.spans import CorruptCacheError

VERSION = 1
MAGIC = b"AIORELEM"

_HEAD = struct.Struct("<8sIQQQI")
HEADER_BYTES = _HEAD.size + 4


def frame(seed: int, ordinal: int, chunk: Chunk) -> list[bytes | memoryview]:
    """The buffers of one frame. `seed` comes from the entry's key, so that a frame of another entry cannot pass."""
    buffers = encode_items(chunk.items, chunk.position)
    checksum = 0
    for buffer in buffers:
        checksum = core.crc32c(buffer, checksum)
    head = _HEAD.pack(MAGIC, VERSION, ordinal, len(chunk.items), sum(map(len, buffers)), checksum)
    return [head + _header_checksum(head, seed), *buffers]


class SegmentReader:
    """`ordinal` and `offset` are those of the first frame that is not known to be good."""

    def __init__(self, descriptor: int, seed: int, start: int, stop: int) -> None:
        self.ordinal = start
        self.offset = 0
        self._descriptor = descriptor
        self._file_bytes = os.fstat(descriptor).st_size
        self._seed = seed
        self._stop = stop

    def chunks(self, first: int) -> Iterator[Chunk]:
        """The elements from number `first` on."""
        header = os.pread(self._descriptor, HEADER_BYTES, 0)
        while self.ordinal < self._stop:
            if len(header) != HEADER_BYTES or header[_HEAD.size :] != _header_checksum(
                header[: _HEAD.size], self._seed
            ):
                raise CorruptCacheError("a header is corrupt or missing")
            magic, version, ordinal, count, size, checksum = _HEAD.unpack_from(header)
            if (magic, version, ordinal) != (MAGIC, VERSION, self.ordinal) or not 0 < count <= self._stop - ordinal:
                raise CorruptCacheError("a frame is out of place")
            start = self.offset + HEADER_BYTES
            if start + size > self._file_bytes:
                raise CorruptCacheError("a frame is truncated")
            if ordinal + count <= first:
                header = os.pread(self._descriptor, HEADER_BYTES, start + size)
            else:
                data = self._read(start, size + HEADER_BYTES)  # With the next header, which saves a call.
                header = bytes(data[size:])
                chunk = _decoded(data[:size], checksum, count)
                yield chunk.slice(first - ordinal, count) if first > ordinal else chunk
            self.ordinal, self.offset = ordinal + count, start + size

    def _read(self, offset: int, size: int) -> memoryview:
        buffer, filled = memoryview(core.Block(size)), 0
        while filled < size - HEADER_BYTES and (
            count := os.preadv(self._descriptor, [buffer[filled:]], offset + filled)
        ):
            filled += count
        return buffer[:filled]


def _decoded(data: memoryview, checksum: int, count: int) -> Chunk:
    if core.crc32c(data) != checksum:
        raise CorruptCacheError("a checksum does not match")
    try:
        items, (state, skip) = decode_items(data)
    except MemoryError:
        raise
    except Exception as error:
        raise CorruptCacheError(str(error)) from None
    if len(items) != count or type(skip) is not int or skip < 0:
        raise CorruptCacheError("a frame does not hold what its header says")
    return Chunk(items, state, skip)


def _header_checksum(head: bytes, seed: int) -> bytes:
    return core.crc32c(head, seed).to_bytes(4, "little")
