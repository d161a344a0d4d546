"""The representations of a chunk's elements as they move between stages.

Each can be sliced, joined and reordered without touching its elements one by one. They become Python objects
only in `tolist`, when a user's function or loop asks.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from aiorecords._native import arrays as pooled
from aiorecords.values import nested
from aiorecords.values.collate import collate
from aiorecords.values.composite import Array, Indices

LAZY_BYTES = 512 << 10
_LOCKED_COPY_BYTES = 256 << 10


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

    @property
    def reorder_bytes(self) -> int:
        """How much joining or reordering them would copy."""
        return self.nbytes

    @property
    def is_listed(self) -> bool:
        """Whether `tolist` has nothing left to do."""
        return False

    @property
    def is_lazy(self) -> bool:
        """Whether the consumer's own thread lists them, `LAZY_BYTES` at a time, so that they are in its cache.

        That suits a `tolist` that cannot fail, and gains little on another thread.
        """
        return False

    def layout(self) -> object:
        """A key that is equal for packed items exactly when they can be joined. None for any others."""
        return None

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
        return Objects(self.values[start:stop], scaled(self._nbytes, stop - start, len(self.values)))

    def take(self, indices: Indices) -> "Objects":
        return Objects(list(map(self.values.__getitem__, indices.tolist())))

    def tolist(self) -> list[Any]:
        return self.values

    @property
    def reorder_bytes(self) -> int:
        return 8 * len(self.values)

    @property
    def is_listed(self) -> bool:
        return True


class Columns(Items):
    """Elements held as one nested value of arrays, with a row for each element.

    With `plain`, an element has Python scalars where it would have numpy's.
    """

    __slots__ = ("_count", "_layout", "_nbytes", "arrays", "plain")

    def __init__(self, arrays: Any, count: int, *, plain: bool = False, nbytes: int | None = None) -> None:
        self.arrays = arrays
        self.plain = plain
        self._count = count
        self._nbytes = nbytes
        self._layout: object = None

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            self._nbytes = nested.estimate_bytes(self.arrays)
        return self._nbytes

    def slice(self, start: int, stop: int) -> "Columns":
        part = Columns(nested.map_leaves(itemgetter(slice(start, stop)), self.arrays), stop - start, plain=self.plain)
        part._layout, part._nbytes = self._layout, scaled(self._nbytes, stop - start, self._count)
        return part

    def take(self, indices: Indices) -> "Columns":
        arrays = nested.map_leaves(lambda array: pooled.take(array, indices), self.arrays)
        return Columns(arrays, len(indices), plain=self.plain)

    def tolist(self) -> list[Any]:
        def rows(array: Any) -> list[Any]:
            values: list[Any] = array.tolist() if self.plain and array.ndim == 1 else pooled.rows(array)
            return values

        return list(nested.transpose(self.arrays, rows, self._count))

    def stack(self) -> Any:
        return nested.map_leaves(lambda array: pooled.split(array, [0, self._count])[0], self.arrays)

    def layout(self) -> object:
        if self._layout is None:
            fields = [(path, array.dtype, array.shape[1:]) for path, array in nested.named_leaves(self.arrays)]
            self._layout = self.plain, type(self.arrays), fields
        return self._layout

    def join(self, others: Sequence["Columns"]) -> "Columns | None":
        layout = self.layout()
        if any(other.layout() != layout for other in others):
            return None
        parts = [self, *others]
        arrays = collate([part.arrays for part in parts], lambda arrays, _: _concatenate(arrays))
        return Columns(arrays, sum(map(len, parts)), plain=self.plain)


class Chain(Items):
    """Runs of elements that are not joined yet. Making or slicing it costs nothing for each element or column.

    A `Cursor` hands out the runs, so operators never meet one outside `Batches`.
    """

    __slots__ = ("_count", "_nbytes", "_runs")

    def __init__(self, parts: Sequence[Items]) -> None:
        self._runs: list[tuple[Items, int, int]] = []
        self._count = self._nbytes = 0
        for part in parts:
            count = len(part)
            self._runs += part._runs if type(part) is Chain else [(part, 0, count)] if count else []
            self._count += count
            self._nbytes += part.nbytes

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def edges(self) -> Iterator[int]:
        """Where each run ends."""
        return accumulate(stop - start for _, start, stop in self._runs)

    def holds_only(self, kind: type[Items]) -> bool:
        return all(isinstance(items, kind) for items, _, _ in self._runs)

    def runs(self) -> list[Items]:
        """The items that it has some of."""
        return [items for items, _, _ in self._runs]

    def parts(self) -> list[Items]:
        return [items if stop - start == len(items) else items.slice(start, stop) for items, start, stop in self._runs]

    def slice(self, start: int, stop: int) -> "Chain":
        part, end = Chain([]), 0
        part._count, part._nbytes = stop - start, scaled(self._nbytes, stop - start, self._count) or 0
        for items, low, high in self._runs:
            end += high - low
            first, last = max(low, high - end + start), min(high, high - end + stop)
            if first < last:
                part._runs.append((items, first, last))
        return part

    def take(self, indices: Indices) -> Items:
        return concat(self.parts()).take(indices)

    def tolist(self) -> list[Any]:
        return [element for part in self.parts() for element in part.tolist()]

    def layout(self) -> object:
        first, *others = [items.layout() for items, _, _ in self._runs] or [None]
        return first if all(other == first for other in others) else None


class Batches(Items):
    """Batches that are not stacked yet: batch `i` is `rows[splits[i]:splits[i + 1]]`, and none is empty.

    `splits` runs from 0 to `len(rows)`. Packed records reach a parser in this form without ever becoming objects.
    """

    __slots__ = ("_list", "rows", "splits")

    def __init__(self, rows: Items, splits: Indices) -> None:
        self.rows = rows
        self.splits = splits
        self._list: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.splits) - 1

    @property
    def inner(self) -> Items:
        """The rows in one piece, which may take a copy."""
        if isinstance(self.rows, Chain):
            self.rows = concat(self.rows.parts())
        return self.rows

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    @property
    def is_listed(self) -> bool:
        return self._list is not None

    def slice(self, start: int, stop: int) -> "Batches":
        splits = self.splits[start : stop + 1]
        part = Batches(self.rows.slice(int(splits[0]), int(splits[-1])), splits - splits[0])
        part._list = self._list and self._list[start:stop]
        return part

    def take(self, indices: Indices) -> "Batches":
        sizes = np.diff(self.splits)[indices]
        splits = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.splits[indices] - splits[:-1], sizes) + np.arange(splits[-1])
        return Batches(self.inner.take(rows), splits)

    def tolist(self) -> list[Any]:
        if self._list is None:
            # Only a batch that straddles two runs is copied.
            splits, cuts = self.splits.tolist(), {0, len(self)}
            for edge in self.rows.edges() if isinstance(self.rows, Chain) else ():
                index = bisect_left(splits, edge)
                cuts |= {index, index - (splits[index] > edge)}
            self._list = [batch for span in pairwise(sorted(cuts)) for batch in self.slice(*span)._stacked()]
        return self._list

    def _stacked(self) -> Sequence[Any]:
        splits, inner = self.splits.tolist(), self.inner
        if isinstance(inner, Columns):
            return nested.transpose(inner.arrays, lambda array: pooled.split(array, splits), len(self))
        return [inner.slice(*span).stack() for span in pairwise(splits)]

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
    """All the elements of `parts`, where element `i` is the next one of input `order[i]`. Those lie end to end."""
    joined = concat(parts)
    if bool((order[1:] >= order[:-1]).all()):
        return joined
    sources = np.empty(len(order), np.int64)
    keys = order.astype(np.uint16) if len(parts) < 1 << 16 else order  # numpy sorts 16-bit keys in linear time.
    sources[np.argsort(keys, kind="stable")] = np.arange(len(order))
    return joined.take(sources)


def measured(items: Items) -> Items:
    """`items` with its size and layout worked out, by the thread that made it and not by the event loop."""
    _ = items.nbytes, items.layout()
    return items


def scaled(nbytes: int | None, count: int, total: int) -> int | None:
    """The share of `count` elements in the `nbytes` of `total`, if that is known."""
    return nbytes * count // total if nbytes and total else None


def _concatenate(arrays: Sequence[Array]) -> Array:
    """As `np.concatenate`, which releases the GIL for a small copy too. Taking it back can cost milliseconds."""
    first = arrays[0]
    is_plain = first.dtype.kind in "biuf" and first.dtype.isnative and all(array.flags.c_contiguous for array in arrays)
    if not is_plain or not 0 < sum(array.nbytes for array in arrays) <= _LOCKED_COPY_BYTES:
        return np.concatenate(arrays)
    data = bytearray().join([array.data for array in arrays])
    return np.ndarray((sum(map(len, arrays)), *first.shape[1:]), first.dtype, data)


def _join(parts: Sequence[Items]) -> Items | None:
    return parts[0].join(parts[1:]) if len(set(map(type, parts))) == 1 else None
