"""Decompressing the parts of chunks, each into exactly the size that its chunk states."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aiorecords._native import core
from aiorecords.errors import MissingExtraError
from aiorecords.formats.compression.wrappers import DecompressionError
from aiorecords.formats.records import BUFFER, LENGTH, START, Records
from aiorecords.values.composite import Indices

NONE, ZSTD, BROTLI, SNAPPY = b"\0zbs"
NAMES = {ZSTD: "zstd", BROTLI: "Brotli", SNAPPY: "Snappy"}


def decompress(codec: int, parts: Records, sizes: Indices) -> Records:
    """The `parts`, which lie in one buffer, as `sizes` bytes each. No size is 0. It reuses their table."""
    if codec == NONE or not len(parts):
        return parts
    return _zstd(parts, sizes) if codec == ZSTD else _cramjam(codec, parts, sizes)


def _zstd(parts: Records, sizes: Indices) -> Records:
    import zstandard

    context, table = zstandard.ZstdDecompressor(), parts.table

    def fill(frame: memoryview, output: memoryview) -> int:
        reader = context.stream_reader(frame)
        return reader.readinto(output) + len(reader.read(1))

    try:
        if "multi_decompress_to_buffer" not in zstandard.backend_features:  # A build with the system's library.
            return _one_by_one(fill, parts, sizes)
        # The only call that does not take the GIL back after each frame, which can cost milliseconds.
        frames = zstandard.BufferWithSegments(parts.buffers[0], table[:, START : LENGTH + 1].tobytes())
        outputs: Any = context.multi_decompress_to_buffer(frames, sizes.tobytes())
    except zstandard.ZstdError as error:
        raise DecompressionError from error
    table[:, BUFFER], table[:, START], table[:, LENGTH] = np.arange(len(table)), 0, sizes
    return Records(tuple(outputs), table)


def _cramjam(codec: int, parts: Records, sizes: Indices) -> Records:
    try:
        import cramjam
    except ImportError:
        message = f"ArrayRecord files in {NAMES[codec]} need cramjam: pip install 'aiorecords[array-record]'"
        raise MissingExtraError(message, name="cramjam") from None
    try:
        fill = cramjam.brotli.decompress_into if codec == BROTLI else cramjam.snappy.decompress_raw_into
        return _one_by_one(fill, parts, sizes)
    except cramjam.DecompressionError as error:
        raise DecompressionError from error


def _one_by_one(fill: Callable[[Any, Any], int], parts: Records, sizes: Indices) -> Records:
    table, stops = parts.table, np.cumsum(sizes)
    stored, output = memoryview(parts.buffers[0]), memoryview(core.Block(int(stops[-1])))
    for start, length, size, stop in np.column_stack([table[:, START : LENGTH + 1], sizes, stops]).tolist():
        if fill(stored[start : start + length], output[stop - size : stop]) != size:
            raise DecompressionError
    table[:, START], table[:, LENGTH] = stops - sizes, sizes
    return Records((output,), table)
