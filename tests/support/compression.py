"""Driving a `Decompressor` as the file reader does, and gzip members with optional header fields."""

import gzip
import zlib
from typing import NamedTuple

from aiorecords.errors import CorruptRecordError


class Decompressed(NamedTuple):
    output: bytes
    error: str | None


def decompress(decompressor, data, step=1 << 30, max_bytes=1 << 20):
    parts = []
    try:
        for at in range(0, len(data), step):
            decompressor.feed(data[at : at + step])
            while part := decompressor.read(max_bytes):
                assert len(part) <= max_bytes
                parts.append(bytes(part))
        decompressor.finish()
    except CorruptRecordError as error:
        assert error.url == "f"
        return Decompressed(b"".join(parts), str(error))
    return Decompressed(b"".join(parts), None)


def gzip_with_fields(content, flags, level=6):
    """A gzip member with the header fields that `flags` selects: 2 checksum, 4 extra, 8 name, 16 comment."""
    plain = gzip.compress(content, level, mtime=0)
    fields = {4: b"\x03\x00x\x00z", 8: b"name\x00", 16: b"comment\x00"}
    header = plain[:3] + bytes([flags]) + plain[4:10] + b"".join(field for bit, field in fields.items() if flags & bit)
    if flags & 2:
        header += (zlib.crc32(header) & 0xFFFF).to_bytes(2, "little")
    return header + plain[10:]
