"""The slots of a shuffle buffer, which keep elements in the form that they came in."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from aiorecords.formats.records import RecordArena, Records
from aiorecords.values import nested
from aiorecords.values.composite import Array, Indices
from aiorecords.values.items import Columns, Items, Objects


class Slots:
    """Numbered slots. If the elements change their form, all of them go on as Python objects."""

    def __init__(self) -> None:
        self._store: _SlotStore | None = None
        self._count = 0

    def store(self, items: Items, slots: Indices) -> None:
        """Put each element in its slot, in order."""
        store = self._store_for(items)
        self._count = max(self._count, int(slots.max()) + 1)
        store.reserve(self._count)
        store.store(items, slots)

    def exchange(self, items: Items, slots: Indices) -> Items:
        """As `store` for slots that are full, and return the element that each evicts."""
        return self._store_for(items).exchange(items, slots)

    def read(self, slots: Indices) -> Items:
        assert self._store
        return self._store.read(slots)

    def _store_for(self, items: Items) -> "_SlotStore":
        if self._store is None:
            self._store = _new_store(items)
        elif not self._store.accepts(items):
            self._store = _ObjectSlots(self._store.read(np.arange(self._count)).tolist())
        return self._store


class _SlotStore(ABC):
    @abstractmethod
    def accepts(self, items: Items) -> bool: ...

    @abstractmethod
    def reserve(self, count: int) -> None: ...

    @abstractmethod
    def store(self, items: Any, slots: Indices) -> None: ...

    @abstractmethod
    def exchange(self, items: Any, slots: Indices) -> Items: ...

    @abstractmethod
    def read(self, slots: Indices) -> Items: ...


def _new_store(items: Items) -> _SlotStore:
    if isinstance(items, Records):
        return _RecordSlots(type(items))
    return _ColumnSlots(items) if isinstance(items, Columns) else _ObjectSlots([])


class _RecordSlots(RecordArena, _SlotStore):
    _count = 0

    def accepts(self, items: Items) -> bool:
        return type(items) is self._kind

    def reserve(self, count: int) -> None:
        self._count = count  # The arena grows by itself.

    def exchange(self, records: Records, slots: Indices) -> Records:
        if len(records) < self._count:
            return super().exchange(records, slots)
        # Many are evicted by a record of their own chunk, and those need not be copied in and out.
        earlier, later = _collisions(slots)
        first, last = (np.delete(np.arange(len(slots)), rows) for rows in (later, earlier))
        held = self.read(slots[first])
        self.store(records.take(last), slots[last])
        sources = np.empty(len(slots), np.int64)
        sources[first], sources[later] = np.arange(len(first)), earlier + len(first)
        return held.join([records]).take(sources)


class _ObjectSlots(_SlotStore):
    def __init__(self, values: list[Any]) -> None:
        self._values = values

    def accepts(self, items: Items) -> bool:
        return True

    def reserve(self, count: int) -> None:
        self._values += [None] * (count - len(self._values))

    def store(self, items: Items, slots: Indices) -> None:
        self.exchange(items, slots)

    def exchange(self, items: Items, slots: Indices) -> Items:
        values, evicted = self._values, []
        for slot, value in zip(slots.tolist(), items.tolist(), strict=True):
            evicted.append(values[slot])
            values[slot] = value
        return Objects(evicted)

    def read(self, slots: Indices) -> Items:
        return Objects(self._values).take(slots)


class _ColumnSlots(_SlotStore):
    def __init__(self, first: Columns) -> None:
        self._layout = first.layout()
        self._plain = first.plain
        self._arrays = nested.map_leaves(lambda array: array[:0].copy(), first.arrays)

    def accepts(self, items: Items) -> bool:
        return isinstance(items, Columns) and items.layout() == self._layout

    def reserve(self, count: int) -> None:
        self._arrays = nested.map_leaves(lambda array: grown(array, count), self._arrays)

    def store(self, items: Columns, slots: Indices) -> None:
        self._write(items, slots, _collisions(slots)[0])

    def exchange(self, items: Columns, slots: Indices) -> Items:
        earlier, later = _collisions(slots)
        evicted = self.read(slots)
        for out, new in zip(nested.leaves(evicted.arrays), nested.leaves(items.arrays), strict=True):
            out[later] = new[earlier]
        self._write(items, slots, earlier)
        return evicted

    def read(self, slots: Indices) -> Columns:
        return Columns(self._arrays, 0, plain=self._plain).take(slots)

    def _write(self, items: Columns, slots: Indices, overwritten: Indices) -> None:
        staying = np.delete(np.arange(len(slots)), overwritten) if len(overwritten) else slice(None)
        for held, new in zip(nested.leaves(self._arrays), nested.leaves(items.arrays), strict=True):
            held[slots[staying]] = new[staying]


def _collisions(slots: Indices) -> tuple[Indices, Indices]:
    """Pairs of inputs where the second evicts the first, which came in the same chunk."""
    order = np.argsort(slots.astype(np.uint16) if slots.max() < 1 << 16 else slots, kind="stable")
    repeats = np.flatnonzero(np.diff(slots[order]) == 0)
    return order[repeats], order[repeats + 1]


def grown(array: Array, rows: int) -> Array:
    """`array` with at least `rows` rows. A buffer may be far larger than its data, so it grows as that comes."""
    if len(array) >= rows:
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
