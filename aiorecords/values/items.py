"""The representations of a chunk's elements as they move between stages.

Each can be sliced, joined and reordered without touching its elements one by one. They become Python objects
only in `tolist`, when a user's function or loop asks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from aiorecords.values import nested
from aiorecords.values.collate import collate
from aiorecords.values.composite import Indices


class Items(ABC):
    """An immutable sequence of elements."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory the elements take."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> "Items":
        """The elements from `start` to `stop`, which must be in bounds."""

    @abstractmethod
    def take(self, indices: Indices) -> "Items":
        """The elements at `indices`."""

    @abstractmethod
    def tolist(self) -> list[Any]:
        """The elements as the user sees them."""

    def stack(self) -> Any:
        """All the elements as one batch."""
        return collate(self.tolist())

    def compact(self) -> "Items":
        """The same elements, copied if they would keep a larger buffer alive."""
        return self

    def join(self, others: Sequence[Self]) -> "Items | None":
        """Concatenate with `others` in this same representation, or return None if that is not possible."""
        return None


class Outcome(NamedTuple):
    """The elements made before a failure, and the failure if there was one."""

    items: Items
    error: BaseException | None = None


class Objects(Items):
    """Any Python values."""

    __slots__ = ("_nbytes", "values")

    def __init__(self, values: list[Any], nbytes: int | None = None) -> None:
        self.values = values
        self._nbytes = nbytes

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            self._nbytes = nested.estimate_total_bytes(self.values)
        return self._nbytes

    def slice(self, start: int, stop: int) -> "Objects":
        nbytes = self._nbytes * (stop - start) // len(self.values) if self._nbytes and self.values else None
        return Objects(self.values[start:stop], nbytes)

    def take(self, indices: Indices) -> "Objects":
        return Objects(list(map(self.values.__getitem__, indices.tolist())))

    def tolist(self) -> list[Any]:
        return self.values


class Columns(Items):
    """Elements held as one nested value of arrays, with a row for each element.

    With `plain`, an element has Python scalars where it would have numpy's.
    """

    __slots__ = ("_count", "_nbytes", "arrays", "plain")

    def __init__(self, arrays: Any, count: int, *, plain: bool = False) -> None:
        self.arrays = arrays
        self.plain = plain
        self._count = count
        self._nbytes: int | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            self._nbytes = nested.estimate_bytes(self.arrays)
        return self._nbytes

    def slice(self, start: int, stop: int) -> "Columns":
        return Columns(nested.map_leaves(itemgetter(slice(start, stop)), self.arrays), stop - start, plain=self.plain)

    def take(self, indices: Indices) -> "Columns":
        arrays = nested.map_leaves(lambda array: array.take(indices, axis=0), self.arrays)
        return Columns(arrays, len(indices), plain=self.plain)

    def tolist(self) -> list[Any]:
        def rows(array: Any) -> list[Any]:
            if array.ndim > 1:
                return [row.copy() for row in array]  # A row that is kept must not pin its whole chunk.
            return array.tolist() if self.plain else list(array)

        return list(nested.transpose(self.arrays, rows, self._count))

    def stack(self) -> Any:
        return self.arrays

    def layout(self) -> object:
        """A key that is equal for two `Columns` exactly when their arrays can be concatenated."""
        fields = [(path, array.dtype, array.shape[1:]) for path, array in nested.named_leaves(self.arrays)]
        return self.plain, type(self.arrays), fields

    def join(self, others: Sequence["Columns"]) -> "Columns | None":
        layout = self.layout()
        if any(other.layout() != layout for other in others):
            return None
        parts = [self, *others]
        arrays = collate([part.arrays for part in parts], lambda arrays, _: np.concatenate(arrays))
        return Columns(arrays, sum(map(len, parts)), plain=self.plain)


class Batches(Items):
    """Batches that are not stacked yet: batch `i` is `inner[splits[i]:splits[i + 1]]`, and none is empty.

    `splits` runs from 0 to `len(inner)`. Packed records reach a parser in this form without ever becoming objects.
    """

    __slots__ = ("inner", "splits")

    def __init__(self, inner: Items, splits: Indices) -> None:
        self.inner = inner
        self.splits = splits

    def __len__(self) -> int:
        return len(self.splits) - 1

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def slice(self, start: int, stop: int) -> "Batches":
        splits = self.splits[start : stop + 1]
        return Batches(self.inner.slice(int(splits[0]), int(splits[-1])), splits - splits[0])

    def take(self, indices: Indices) -> "Batches":
        sizes = np.diff(self.splits)[indices]
        splits = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.splits[indices] - splits[:-1], sizes) + np.arange(splits[-1])
        return Batches(self.inner.take(rows), splits)

    def tolist(self) -> list[Any]:
        spans = [slice(*span) for span in pairwise(self.splits.tolist())]
        if isinstance(self.inner, Columns):
            return list(nested.transpose(self.inner.arrays, lambda array: [array[span] for span in spans], len(spans)))
        return [self.inner.slice(span.start, span.stop).stack() for span in spans]

    def compact(self) -> "Batches":
        return Batches(self.inner.compact(), self.splits)

    def join(self, others: Sequence["Batches"]) -> "Batches | None":
        parts = [self, *others]
        inner = _join([part.inner for part in parts])
        sizes = np.concatenate([[0], *(np.diff(part.splits) for part in parts)])
        return None if inner is None else Batches(inner, np.cumsum(sizes))


def concat(parts: Sequence[Items]) -> Items:
    """Concatenate `parts`, keeping their representation if they share one."""
    parts = [part for part in parts if len(part)]
    if len(parts) == 1:
        return parts[0]
    joined = _join(parts) if parts else None
    if joined is not None:
        return joined
    values: list[Any] = []
    for part in parts:
        values += part.tolist()
    return Objects(values)


def interleave_items(parts: Sequence[Items], order: Indices) -> Items:
    """All the elements of `parts`, where element `i` is the next one of `parts[order[i]]`."""
    joined = concat(parts)
    if bool((order[1:] >= order[:-1]).all()):
        return joined
    sources = np.empty(len(order), np.int64)
    keys = order.astype(np.uint16) if len(parts) < 1 << 16 else order  # numpy sorts 16-bit keys in linear time.
    sources[np.argsort(keys, kind="stable")] = np.arange(len(order))
    return joined.take(sources)


def _join(parts: Sequence[Items]) -> Items | None:
    return parts[0].join(parts[1:]) if len(set(map(type, parts))) == 1 else None
