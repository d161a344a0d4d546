"""Which elements a resume needs. It is a hint that goes upstream, and changes no position or count."""

from typing import NamedTuple

import numpy as np

from aiorecords.values.composite import Indices

MAX_SPAN = 1 << 30
"""No hint is worked out over more elements than this, since a made-up state could ask for any number."""


class Needed(NamedTuple):
    """The elements at `indices`, and all from `stop` on, counted from the position at which a stage opens.

    The stage must make those. It may leave holes (see `SparseItems`) for the others, which an earlier run already gave.
    """

    indices: Indices = np.empty(0, np.int64)
    """Increasing, and below `stop`."""
    stop: float = 0
    """An int, or `math.inf` if the stage will be closed after `indices`."""

    @property
    def last_stop(self) -> int:
        """One more than the last of `indices`."""
        return int(self.indices[-1]) + 1 if len(self.indices) else 0

    @property
    def span(self) -> int:
        """From here on, either every element is needed or none."""
        return self.stop if isinstance(self.stop, int) else self.last_stop

    def rows(self, start: int, count: int) -> Indices:
        """The needed ones among `count` elements from `start`, counted from there."""
        low, high = np.searchsorted(self.indices, [start, start + count])
        rest = np.arange(int(min(count, max(0, self.stop - start))), count)
        return np.concatenate([self.indices[low:high] - start, rest])

    def after(self, count: int) -> "Needed":
        """What is left when `count` elements have passed."""
        if count >= self.stop:
            return ALL
        return Needed(self.indices[np.searchsorted(self.indices, count) :] - count, self.stop - count)

    def behind(self, count: int) -> "Needed":
        """The same elements, behind `count` that are not needed."""
        return Needed(self.indices + count, self.stop + count) if count <= MAX_SPAN else ALL


ALL = Needed()
