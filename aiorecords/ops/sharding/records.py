"""Assigning the records of a global shuffle to ranks. It is all arithmetic, so any offset costs the same.

An epoch is a permutation of the records, whose indices go to the ranks round-robin. When the number of ranks changes,
a `Consumed` notes how many records each had received, and the indices that are left are assigned anew, in order.
"""

from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np

from aiorecords import hashing
from aiorecords.engine import ShardSpec
from aiorecords.engine.checkpoint.start import Consumed
from aiorecords.engine.checkpoint.state import Count, UnboundedCount, require
from aiorecords.values.composite import Indices

SHUFFLE_NAME = "the global shuffle"
"""For errors. Several readers have one."""


class Permutation(NamedTuple):
    """Identifies the order of a global shuffle, and the shard that is taken of it."""

    fingerprint: Any
    total: Count
    seed: int
    shards: Sequence[ShardSpec]


class GlobalShuffleState(NamedTuple):
    permutation: Permutation | None = None
    offset: UnboundedCount = 0
    """Among the rank's records."""


def remaining(total: int, history: Sequence[Consumed]) -> int:
    """How many of `total` records earlier ranks have left. None can have consumed more than it was assigned."""
    for consumed in history:
        ends = list(accumulate(ranks for ranks, _ in consumed))
        for end, (_, count) in zip(ends, consumed, strict=True):
            require(count <= ShardSpec(end - 1, ends[-1]).length_of(total), SHUFFLE_NAME)
        total -= sum(ranks * count for ranks, count in consumed)
    return total


class RankRecords:
    """The numbers of the records that one rank gets in one epoch, in order."""

    def __init__(self, key: int, total: int, history: Sequence[Consumed], shards: Sequence[ShardSpec]) -> None:
        self._key = key
        self._total = total
        self._history = history
        self._shards: list[tuple[ShardSpec, int]] = []
        """Each with the length of the sequence that it is taken from."""
        self.length = remaining(total, history)
        for shard in shards:
            self._shards.append((shard, self.length))
            self.length = shard.length_of(self.length)

    def numbers(self, start: int, stop: int) -> Indices:
        indices = np.arange(start, min(stop, self.length), dtype=np.int64)
        for shard, length in reversed(self._shards):
            indices = (indices * shard.world_size + shard.rank) % length  # Padding wraps round.
        for consumed in reversed(self._history):
            indices = _original_indices(consumed, indices)
        return hashing.permuted(self._key, self._total, indices)


def _original_indices(consumed: Consumed, indices: Indices) -> Indices:
    """Map `indices` among the records that `consumed` left to their indices before those were removed."""
    runs = np.array(consumed, np.int64)
    counts = np.repeat(runs[:, 1], runs[:, 0])
    levels = np.unique(counts).tolist()
    result, passed = np.empty_like(indices), 0
    # Between two consumed counts, the same ranks have a record left in each round.
    for low, high in zip_longest(levels, levels[1:]):
        ranks = np.flatnonzero(counts <= low)
        is_here = indices >= passed
        rounds, within = np.divmod(indices[is_here] - passed, len(ranks))
        result[is_here] = (low + rounds) * len(counts) + ranks[within]
        if high is not None:
            passed += (high - low) * len(ranks)
    return result
