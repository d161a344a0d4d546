"""Which records of an epoch one rank gets, and in what order. It is all arithmetic, so any place costs the same.

An epoch is a permutation of the records. Ranks are dealt its places in turn. When their number changes, a *cut* notes
how many cards each had played, and the places that are left are dealt anew, in their order.
"""

from collections.abc import Sequence
from itertools import accumulate, zip_longest

import numpy as np

from aiorecords import hashing
from aiorecords.engine.checkpoint.validation import misfit
from aiorecords.engine.plan import Part
from aiorecords.values.composite import Indices

Cut = list[list[int]]
"""`[ranks, count]` for each run of neighbouring ranks that had consumed the same count."""


def remaining(total: int, cuts: Sequence[Cut]) -> int:
    """How many of `total` records the cuts leave. No rank can have played more cards than it was dealt."""
    for cut in cuts:
        ends = list(accumulate(ranks for ranks, _ in cut))
        if any(count > Part(end - 1, ends[-1]).length_of(total) for end, (_, count) in zip(ends, cut, strict=True)):
            raise misfit("read_tfrecord")
        total -= sum(ranks * count for ranks, count in cut)
    return total


class Hand:
    def __init__(self, key: int, total: int, cuts: Sequence[Cut], parts: Sequence[Part]) -> None:
        self._key = key
        self._total = total
        self._cuts = cuts
        self._deals: list[tuple[Part, int]] = []
        self.length = remaining(total, cuts)
        for part in parts:
            self._deals.append((part, self.length))
            self.length = part.length_of(self.length)

    def numbers(self, start: int, stop: int) -> Indices:
        """The records from `start` to `stop` in this hand."""
        places = np.arange(start, min(stop, self.length), dtype=np.int64)
        for part, length in reversed(self._deals):
            places = (places * part.world_size + part.rank) % length  # Padding wraps round.
        for cut in reversed(self._cuts):
            places = _before(cut, places)
        return hashing.permuted(self._key, self._total, places)


def _before(cut: Cut, places: Indices) -> Indices:
    """Where `places`, among those that `cut` left, were before it."""
    runs = np.array(cut, np.int64)
    counts = np.repeat(runs[:, 1], runs[:, 0])
    levels = np.unique(counts).tolist()
    result, passed = np.empty_like(places), 0
    # From one level to the next, each round of the old deal has a place left for the same ranks.
    for low, high in zip_longest(levels, levels[1:]):
        ranks = np.flatnonzero(counts <= low)
        is_here = places >= passed
        rounds, seats = np.divmod(places[is_here] - passed, len(ranks))
        result[is_here] = (low + rounds) * len(counts) + ranks[seats]
        if high is not None:
            passed += (high - low) * len(ranks)
    return result
