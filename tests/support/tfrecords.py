"""TFRecord files made without the package, on Google's CRC-32C."""

import gzip
import struct
import zlib

import google_crc32c
import zstandard

COMPRESSORS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, 6, mtime=0),
    "zlib": zlib.compress,
    "zstd": lambda data: zstandard.ZstdCompressor(write_checksum=True).compress(data),
}


def masked_crc(data):
    crc = google_crc32c.value(bytes(data))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + masked_crc(packed)


def framed(records):
    return b"".join(header(len(record)) + record + masked_crc(record) for record in records)


def unframed(data):
    records, at = [], 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        records.append(bytes(data[at + 12 : at + 12 + length]))
        at += 16 + length
    assert framed(records) == data
    return records


def flipped(data, offset, bits=1):
    return overwritten(data, offset, bytes([data[offset] ^ bits]))


def overwritten(data, offset, patch):
    return data[:offset] + patch + data[offset + len(patch) :]
