"""Megatron's token files: `NAME.bin` has bare tokens, and `NAME.idx` the length and offset of each sequence."""

import struct
import tempfile
from pathlib import Path

import numpy as np

import aiorecords as ar
from aiorecords import extend, testing

MAGIC = b"MMIDIDX\0\0"
HEADER = "<9sQBQQ"  # The magic, the version, the type, and the counts of sequences and of document boundaries.
HEADER_BYTES = struct.calcsize(HEADER)
DTYPES = dict(enumerate(["u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"], 1))
MAX_BLOCK_ROWS = 1 << 14
OFFSETS_AT_ONCE = 1 << 20


def read_numbers(file, dtype, start, count):
    return np.frombuffer(file.read(start, start + count * np.dtype(dtype).itemsize), dtype)


def read_header(index):
    magic, version, code, count, _ = struct.unpack(HEADER, index.read(0, HEADER_BYTES))
    if (magic, version) != (MAGIC, 1) or code not in DTYPES:
        raise ar.CorruptRecordError(f"{index.name} is not a Megatron index of version 1. Check the paths.")
    return np.dtype(DTYPES[code]), count


def read_lengths(index, first, rows):
    return read_numbers(index, "<i4", HEADER_BYTES + 4 * first, rows).astype(np.int64)


def read_offsets(index, count, first, rows):
    return read_numbers(index, "<i8", HEADER_BYTES + 4 * count + 8 * first, rows)


class MegatronTokens(extend.BlockFormat):
    """An array of tokens for each sequence. An index may be gigabytes long, so it is never held whole."""

    sidecars = (".idx",)

    def __init__(self, block_bytes=1 << 20):
        self.block_bytes = block_bytes

    def count(self, file):
        return read_header(file.sidecar(".idx"))[1]

    def blocks(self, file):
        index = file.sidecar(".idx")
        dtype, count = read_header(index)
        end = 0
        if count:
            end = read_offsets(index, count, count - 1, 1).item()
            end += read_lengths(index, count - 1, 1).item() * dtype.itemsize
        if end < file.size:
            raise ar.IndexMismatchError(f"it has {file.size} bytes, but {index.name} covers {end}. Restore the pair.")

        rows = max(1, min(MAX_BLOCK_ROWS, count * self.block_bytes // max(1, end)))
        step, starts = OFFSETS_AT_ONCE // rows * rows, []
        for first in range(0, count, step):
            starts += read_offsets(index, count, first, min(step, count - first))[::rows].tolist()
        for first, start, stop in zip(range(0, count, rows), starts, [*starts[1:], end], strict=False):
            yield extend.Block(start, stop, min(rows, count - first), context=(dtype, count, first))

    def decode(self, file, block):
        index, (dtype, count, first) = file.sidecar(".idx"), block.context
        lengths, offsets = read_lengths(index, first, block.rows), read_offsets(index, count, first, block.rows)
        if lengths.min() < 0 or not np.array_equal(lengths * dtype.itemsize, np.diff(offsets, append=block.stop)):
            raise ar.CorruptRecordError(f"their lengths and offsets disagree. Restore {index.name}.")
        tokens = np.frombuffer(file.read(block.start, block.stop), dtype)
        # Copies, so that a sequence that waits in a shuffle does not keep its whole block in memory.
        return [sequence.copy() for sequence in np.split(tokens, lengths.cumsum()[:-1])]


def read_megatron(paths, **options):
    return extend.read_format(paths, MegatronTokens(), **options)


if __name__ == "__main__":
    sequences = [np.arange(length, dtype=np.uint16) for length in (3, 1, 4, 1, 5, 9, 2, 6)]
    lengths = np.array([len(sequence) for sequence in sequences])
    tables = lengths.astype("<i4"), (2 * (lengths.cumsum() - lengths)).astype("<i8"), np.arange(9, dtype="<i8")

    with tempfile.TemporaryDirectory() as folder:
        for name in ("books", "web"):
            Path(folder, f"{name}.bin").write_bytes(b"".join(sequences))
            Path(folder, f"{name}.idx").write_bytes(struct.pack(HEADER, MAGIC, 1, 8, 8, 9) + b"".join(tables))

        assert len(read_megatron(folder)) == 16
        assert [len(read_megatron(folder).partition(rank, 3, even=True)) for rank in range(3)] == [5, 5, 5]
        # With small blocks, so that some resumes start in a later block.
        testing.check_pipeline(lambda: extend.read_format(folder, MegatronTokens(block_bytes=16)), sequences * 2)
