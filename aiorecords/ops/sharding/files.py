"""A shard is a file, or one rank's cut of a file. This is the arithmetic of dividing files among ranks."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from aiorecords.engine.plan import Part
from aiorecords.formats.protocols import SplitterState
from aiorecords.storage.source import FileInfo
from aiorecords.values.items import Items

GOLDEN_STEP = 0x9E3779B9
WHEEL = 1 << 32
"""Record `i` lies at `i * GOLDEN_STEP` on a wheel this long. Any arc of it gets its share of any run of records."""

FILE_START = SplitterState()

IMBALANCE = Fraction(1, 20)
"""A cut moves to the edge of a file if that changes a rank's bytes by no more than this."""


@dataclass(frozen=True)
class Shard:
    """At most one of `records`, `arc` and `byte_range` is set."""

    info: FileInfo
    records: range | None = None
    """By their numbers, where the count is known."""
    arc: tuple[int, int] | None = None
    """Those on this arc of the wheel, where it is not."""
    byte_range: tuple[int, int] | None = None
    """Those that start within these bytes, for formats that can find a record from any offset."""
    start: SplitterState = FILE_START
    stop_offset: int | None = None
    """Where `records` start and stop, if an index has told."""

    @property
    def weight(self) -> int:
        if self.records is not None:
            return len(self.records)
        if self.byte_range:
            return self.byte_range[1] - self.byte_range[0]
        size = max(1, self.info.size or 0)
        return max(1, size * (self.arc[1] - self.arc[0]) // WHEEL) if self.arc else size

    def cut(self, low: Fraction, high: Fraction) -> "Shard":
        """The part between two fractions of this shard."""

        def between(start: int, stop: int) -> tuple[int, int]:
            return start + int((stop - start) * low), start + int((stop - start) * high)

        if self.records is not None:
            return replace(self, records=range(*between(self.records.start, self.records.stop)))
        if self.byte_range:
            return replace(self, byte_range=between(*self.byte_range))
        return replace(self, arc=between(*(self.arc or (0, WHEEL))))

    def select(self, items: Items, ordinal: int) -> Items:
        """Those of `items` that belong to this shard. The first is the file's element number `ordinal`."""
        if self.records is not None:
            start, stop = (min(max(0, at - ordinal), len(items)) for at in (self.records.start, self.records.stop))
            return items.slice(start, stop)
        if self.arc:
            spots = (
                np.arange(ordinal, ordinal + len(items), dtype=np.uint64) * np.uint64(GOLDEN_STEP) % np.uint64(WHEEL)
            )
            return items.take(np.flatnonzero((self.arc[0] <= spots) & (spots < self.arc[1]))).compact()
        return items


def share_by_weight(shards: Sequence[Shard], part: Part) -> list[Shard]:
    """The shards are laid end to end and cut into about equal lengths, so a rank shares at most two files."""
    edges = [0, *accumulate(shard.weight for shard in shards)]
    length = Fraction(edges[-1], part.world_size)

    def boundary(rank: int) -> Fraction:
        at = length * rank
        if part.regroups and shards and shards[0].records is not None:
            return at  # Workers under an even split must make the same number of batches on every rank.
        index = bisect_left(edges, math.ceil(at))
        before, after = Fraction(edges[max(0, index - 1)]), Fraction(edges[index])
        nearest = before if at - before < after - at else after
        return nearest if abs(nearest - at) <= length * IMBALANCE else at

    return _between(shards, edges, boundary(part.rank), boundary(part.rank + 1))


def share_evenly(shards: Sequence[Shard], part: Part) -> list[Shard]:
    """The same number of records for every rank. Padding wraps round to the first records."""
    edges = [0, *accumulate(shard.weight for shard in shards)]
    total = edges[-1]
    if not total:
        return []
    count = part.length_of(total)
    start = part.rank * count % total
    spans = [(start, min(total, start + count)), (0, start + count - total)]
    return [shard for low, high in spans for shard in _between(shards, edges, Fraction(low), Fraction(high))]


def _between(shards: Sequence[Shard], edges: list[int], low: Fraction, high: Fraction) -> list[Shard]:
    chosen = []
    for index in range(max(0, bisect_left(edges, low) - 1), min(len(shards), bisect_left(edges, high))):
        start, stop = edges[index], edges[index + 1]
        if low <= start < stop <= high:
            chosen.append(shards[index])
        elif start < stop:
            first, last = (low - start) / (stop - start), (high - start) / (stop - start)
            if first < min(last, Fraction(1)):
                chosen.append(shards[index].cut(max(first, Fraction(0)), min(last, Fraction(1))))
    return chosen
