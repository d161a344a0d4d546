"""A chunk's header, for finding where it ends. The chunks that are decoded go through kernels/riegeli.c instead."""

import struct
from typing import NamedTuple

from aiorecords._native import core

BLOCK_BYTES, BLOCK_HEADER_BYTES, HEADER_BYTES = 64 << 10, 24, 40
MAX_HEADER_BYTES = HEADER_BYTES + BLOCK_HEADER_BYTES


class ChunkHeader(NamedTuple):
    kind: int
    records: int
    decoded_bytes: int
    end: int
    """The offset of the next chunk."""


def header_at(data: memoryview, offset: int) -> ChunkHeader | None:
    """None unless `data`, which lies at `offset` in its file, starts with an intact one."""
    before = min(-offset % BLOCK_BYTES, HEADER_BYTES)
    header = bytes(data[:before]) + bytes(data[before + BLOCK_HEADER_BYTES : MAX_HEADER_BYTES])
    if len(header) < HEADER_BYTES:
        return None
    checksum, size, _, kind_and_records, decoded_bytes = struct.unpack("<5Q", header)
    if checksum != core.riegeli_hash(header[8:]):
        return None
    records, kind = divmod(kind_and_records, 256)
    size, usable = size + HEADER_BYTES, BLOCK_BYTES - BLOCK_HEADER_BYTES
    end = offset + size + BLOCK_HEADER_BYTES * ((size + (offset + usable - 1) % BLOCK_BYTES) // usable)
    # It is padded to a byte for each record, and never ends in a block header or just after one.
    padded = offset + records + max(0, -(offset + records) % BLOCK_BYTES - usable + 1)
    return ChunkHeader(kind, records, decoded_bytes, max(end, padded))
