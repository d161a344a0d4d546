"""The form of a chunk during a resume, when only some of its elements were made."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aiorecords.values.composite import Indices
from aiorecords.values.items import Items, Objects, concat


class SparseItems(Items):
    """`count` elements, of which `present` are those at the increasing `rows`. The rest are holes, which only count."""

    __slots__ = ("_count", "present", "rows")

    def __init__(self, present: Items, rows: Indices, count: int) -> None:
        self.present = present
        self.rows = rows
        self._count = count

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return self.present.nbytes

    def slice(self, start: int, stop: int) -> Items:
        low, high = np.searchsorted(self.rows, [start, stop]).tolist()
        return spread(self.present.slice(low, high), self.rows[low:high] - start, stop - start)

    def take(self, indices: Indices) -> Items:
        rows = np.flatnonzero(np.isin(indices, self.rows))
        return spread(pick(self.present, np.searchsorted(self.rows, indices[rows])), rows, len(indices))

    def tolist(self) -> list[Any]:
        raise AssertionError("An element that the resume did not ask for was used.")

    def join(self, others: Sequence["SparseItems"]) -> Items:
        rows, count = [], 0
        for part in (self, *others):
            rows.append(part.rows + count)
            count += len(part)
        return spread(concat([part.present for part in (self, *others)]), np.concatenate(rows), count)


def spread(present: Items, rows: Indices, count: int) -> Items:
    """As `SparseItems`, or just `present` if there are no holes."""
    return present if len(rows) == count else SparseItems(present, rows, count)


def holes(count: int) -> SparseItems:
    return SparseItems(Objects([]), np.empty(0, np.int64), count)


def as_sparse(items: Items) -> SparseItems:
    return items if isinstance(items, SparseItems) else SparseItems(items, np.arange(len(items)), len(items))


def alike(parts: Sequence[Items]) -> Sequence[Items]:
    """`parts` in a form that `concat` can join, even if only some have holes."""
    return list(map(as_sparse, parts)) if any(isinstance(part, SparseItems) for part in parts) else parts


def pick(items: Items, rows: Indices) -> Items:
    """As `Items.take`, for `rows` that may be none."""
    return items.take(rows) if len(rows) else Objects([])


def pick_from(parts: Sequence[Items], rows: Indices) -> Items:
    """The elements at `rows` of `parts`, which lie end to end."""
    return pick(concat(alike(parts)), rows)


def numbered(items: Items, first: int, make: Callable[[Any], list[Any]]) -> Items:
    """What `make` gives for the pairs of number and element, counted from `first`. Holes stay holes."""
    if not isinstance(items, SparseItems):
        return Objects(make(enumerate(items.tolist(), first)))
    pairs = zip((first + row for row in items.rows.tolist()), items.present.tolist(), strict=True)
    return SparseItems(Objects(make(pairs)), items.rows, len(items))
