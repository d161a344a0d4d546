"""An ArrayRecord writer from the format's description, which can also write chunks that no real writer would."""

import struct
from typing import NamedTuple

import cramjam
import zstandard

from aiorecords._native import core

BLOCK_BYTES, BLOCK_HEADER_BYTES, CHUNK_HEADER_BYTES = 1 << 16, 24, 40
MAGIC = 0x71930E704FDAE05E
CODECS = {
    "uncompressed": (0, None),
    "zstd": (ord("z"), zstandard.ZstdCompressor().compress),
    "brotli": (ord("b"), lambda data: bytes(cramjam.brotli.compress(data, level=1))),
    "snappy": (ord("s"), lambda data: bytes(cramjam.snappy.compress_raw(data))),
}


class Chunk(NamedTuple):
    data: bytes
    records: int = 0
    decoded_bytes: int = 0
    kind: str = "r"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*numbers):
    return b"".join(varint(field << 3) + varint(number) for field, number in enumerate(numbers, 1))


def chunk_of(records, codec="zstd", sizes=None):
    byte, compress = CODECS[codec]
    parts = [b"".join(map(varint, sizes or map(len, records))), b"".join(records)]
    first, second = [varint(len(part)) + compress(part) for part in parts] if compress else parts
    return Chunk(bytes([byte]) + varint(len(first)) + first + second, len(records), len(parts[1]))


def chunks_of(records, group_size=1, codec="zstd"):
    return [chunk_of(records[at : at + group_size], codec) for at in range(0, len(records), group_size)]


def hashed(data):
    return struct.pack("<Q", core.riegeli_hash(data)) + data


class Writer:
    def __init__(self):
        self.file = bytearray()
        self.add(Chunk(b"", kind="s"))

    def add(self, chunk):
        """Returns its offset."""
        start, fields = len(self.file), (ord(chunk.kind) | chunk.records << 8, chunk.decoded_bytes)
        rest = hashed(struct.pack("<4Q", len(chunk.data), core.riegeli_hash(chunk.data), *fields)) + chunk.data
        rest, headers = rest.ljust(min(chunk.records, 1 << 20), b"\0"), []
        while rest:
            if not len(self.file) % BLOCK_BYTES:
                headers.append(len(self.file))
                self.file += bytes(BLOCK_HEADER_BYTES)
            room = -len(self.file) % BLOCK_BYTES
            self.file += rest[:room]
            rest = rest[room:]
        for at in headers:
            self.file[at : at + BLOCK_HEADER_BYTES] = hashed(struct.pack("<2Q", at - start, len(self.file) - at))
        return start

    def pad(self, short_by=0):
        """Up to `short_by` bytes before a block boundary."""
        if room := (-len(self.file) - short_by) % BLOCK_BYTES:
            room += (room < CHUNK_HEADER_BYTES) * (BLOCK_BYTES - BLOCK_HEADER_BYTES)
            room -= (not len(self.file) % BLOCK_BYTES) * BLOCK_HEADER_BYTES
            self.add(Chunk(bytes(room - CHUNK_HEADER_BYTES), kind="p"))

    def close(self, entries, codec="zstd", *, version=1, options=b"", total=None):
        """`entries` are each chunk's offset, decoded size and count."""
        total = sum(entry[2] for entry in entries) if total is None else total
        metadata = message(version, len(entries), total) + b"\x22" + varint(len(options)) + options
        footer = [b"\x0a" + varint(len(metadata)) + metadata, *(message(*entry) for entry in entries)]
        return self.end(self.add(chunk_of(footer, codec)))

    def end(self, footer_offset):
        self.pad()
        self.add(chunk_of([message(footer_offset, MAGIC)] * 3, "uncompressed"))
        self.pad()
        return bytes(self.file)


def file_of(chunks, codec="zstd", *, is_padded=False, short_by=None, **footer):
    """The file, and each chunk's offset. With `short_by`, the first starts that far before a block boundary."""
    writer, entries = Writer(), []
    if short_by is not None:
        writer.pad(short_by)
    for chunk in chunks:
        entries.append((writer.add(chunk), chunk.decoded_bytes, chunk.records))
        if is_padded:
            writer.pad()
    return writer.close(entries, codec, **footer), [entry[0] for entry in entries]


def write_array_records(folder, counts, group_size=1, codec="zstd", padding=0):
    """The paths, and each one's records, which say where they are from."""
    paths, records = [], []
    for shard, count in enumerate(counts):
        records.append([f"{shard}:{number}:".encode() + b"x" * padding for number in range(count)])
        paths.append(folder / f"shard-{shard:05}")
        paths[-1].write_bytes(file_of(chunks_of(records[-1], group_size, codec), codec)[0])
    return paths, records
