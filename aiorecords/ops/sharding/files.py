"""Assigning files to ranks. The files are laid end to end and sliced into equal lengths, so few are shared."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from aiorecords.engine import ShardSpec
from aiorecords.formats.protocols import SplitterState
from aiorecords.storage.source import FileInfo
from aiorecords.values.items import Items

GOLDEN_STEP = 0x9E3779B9
HASH_SPACE = 1 << 32
"""Record `i` hashes to `i * GOLDEN_STEP % HASH_SPACE`. Any range of hashes gets its fraction of any run of records."""

FILE_START = SplitterState()

IMBALANCE = Fraction(1, 20)
"""A boundary between ranks moves to the edge of a file if that changes a rank's bytes by no more than this."""


@dataclass(frozen=True)
class FileSlice:
    """A file, or one rank's records in it. At most one of `records`, `hash_range` and `byte_range` is set."""

    info: FileInfo
    records: range | None = None
    """Selects records by number, where the file's count is known."""
    hash_range: tuple[int, int] | None = None
    """Selects records by the hash of their number, where it is not."""
    byte_range: tuple[int, int] | None = None
    """Selects the records that start within these bytes, for formats that can find a record from any offset."""
    start: SplitterState = FILE_START
    stop_offset: int | None = None
    """With `start`, the bytes that hold `records`, if an index gave them."""

    @property
    def size(self) -> int:
        """In records if they were counted, and otherwise in bytes."""
        if self.records is not None:
            return len(self.records)
        if self.byte_range:
            return self.byte_range[1] - self.byte_range[0]
        low, high = self.hash_range or (0, HASH_SPACE)
        return max(1, max(1, self.info.size or 0) * (high - low) // HASH_SPACE)

    def slice(self, low: Fraction, high: Fraction) -> "FileSlice":
        """The part between two fractions of this slice."""

        def between(start: int, stop: int) -> tuple[int, int]:
            return start + int((stop - start) * low), start + int((stop - start) * high)

        if self.records is not None:
            return replace(self, records=range(*between(self.records.start, self.records.stop)))
        if self.byte_range:
            return replace(self, byte_range=between(*self.byte_range))
        return replace(self, hash_range=between(*(self.hash_range or (0, HASH_SPACE))))

    def select(self, items: Items, ordinal: int) -> Items:
        """The `items` that belong to this slice. The first of them is the file's element number `ordinal`."""
        if self.records is not None:
            start, stop = (min(max(0, at - ordinal), len(items)) for at in (self.records.start, self.records.stop))
            return items.slice(start, stop)
        if self.hash_range:
            numbers = np.arange(ordinal, ordinal + len(items), dtype=np.uint64)
            hashes = numbers * np.uint64(GOLDEN_STEP) % np.uint64(HASH_SPACE)
            return items.take(np.flatnonzero((self.hash_range[0] <= hashes) & (hashes < self.hash_range[1]))).compact()
        return items


def assign_files(files: list[FileSlice], shards: Sequence[ShardSpec]) -> list[FileSlice]:
    """The slices of `files` that are in the last of `shards`, each of which is taken from the one before."""
    for shard in shards:
        edges = [0, *accumulate(file.size for file in files)]
        spans = _even_spans(edges[-1], shard) if shard.even else [_span_by_size(files, edges, shard)]
        files = [file for low, high in spans for file in _between(files, edges, Fraction(low), Fraction(high))]
    return files


def _span_by_size(files: list[FileSlice], edges: list[int], shard: ShardSpec) -> tuple[Fraction, Fraction]:
    length = Fraction(edges[-1], shard.world_size)

    def boundary(rank: int) -> Fraction:
        at = length * rank
        if shard.rebatches and files and files[0].records is not None:
            return at  # Workers under an even split must make the same number of batches on every rank.
        index = bisect_left(edges, math.ceil(at))
        before, after = Fraction(edges[max(0, index - 1)]), Fraction(edges[index])
        nearest = before if at - before < after - at else after
        return nearest if abs(nearest - at) <= length * IMBALANCE else at

    return boundary(shard.rank), boundary(shard.rank + 1)


def _even_spans(total: int, shard: ShardSpec) -> list[tuple[int, int]]:
    """The same number of records for every rank. Padding wraps round to the first records."""
    count = shard.length_of(total)
    start = shard.rank * count % max(1, total)
    return [(start, min(total, start + count)), (0, start + count - total)]


def _between(files: list[FileSlice], edges: list[int], low: Fraction, high: Fraction) -> list[FileSlice]:
    chosen = []
    for index in range(max(0, bisect_left(edges, low) - 1), min(len(files), bisect_left(edges, high))):
        start, stop = edges[index], edges[index + 1]
        if low <= start < stop <= high:
            chosen.append(files[index])
        elif start < stop:
            first, last = (low - start) / (stop - start), (high - start) / (stop - start)
            if first < min(last, Fraction(1)):
                chosen.append(files[index].slice(max(first, Fraction(0)), min(last, Fraction(1))))
    return chosen
