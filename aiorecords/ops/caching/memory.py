"""Elements kept in memory, in the form in which they came."""

import copy
import logging
import os
import threading
import weakref
from bisect import bisect_right
from collections.abc import Generator, Hashable
from typing import Any

import numpy as np

from aiorecords._native import arrays
from aiorecords.engine import Chunk
from aiorecords.formats.jsonl.rows import JsonRows
from aiorecords.formats.records import Records
from aiorecords.ops.caching.entry import Entry, EntryWriter
from aiorecords.ops.caching.fingerprint import plan_in
from aiorecords.values import nested
from aiorecords.values.items import Batches, Columns, Items, Objects

_IMMUTABLE = frozenset({int, float, complex, bool, bytes, str, type(None)})

log = logging.getLogger("aiorecords.cache")

_entries: "weakref.WeakSet[MemoryEntry]" = weakref.WeakSet()


class MemoryEntry(Entry):
    """With `is_unordered`, the stream differs between iterations, so a part of it is of no use."""

    def __init__(self, max_bytes: int | None, *, is_unordered: bool = False) -> None:
        self.max_bytes = max_bytes
        self.runs: list[tuple[int, Chunk]] = []
        self.count = self.nbytes = 0
        self.is_complete = self.is_full = False
        self.lock = threading.Lock()
        self._is_unordered = is_unordered
        _entries.add(self)

    def read(self, ordinal: int) -> Generator[Chunk, None, bool]:
        index = max(0, bisect_right(self.runs, ordinal, key=lambda run: run[0]) - 1)
        while True:
            with self.lock:
                if index == len(self.runs):
                    return self.is_complete
                start, chunk = self.runs[index]
            index += 1
            if ordinal < start + len(chunk.items):
                chunk = chunk.slice(ordinal - start, len(chunk.items)) if ordinal > start else chunk
                yield chunk._replace(items=_copied(chunk.items, is_for_keeping=False))

    def writer(self) -> EntryWriter:
        return _MemoryWriter(self, MemoryEntry(self.max_bytes) if self._is_unordered else self)


class _MemoryWriter(EntryWriter):
    def __init__(self, entry: MemoryEntry, target: MemoryEntry) -> None:
        self._entry = entry
        self._target = target
        self.is_active = not entry.is_full

    def add(self, ordinal: int, chunk: Chunk) -> None:
        target, size = self._target, len(chunk.items)
        with target.lock:
            if ordinal <= target.count < ordinal + size and not target.is_full and not target.is_complete:
                self._append(chunk.slice(target.count - ordinal, size))
            self.is_active = ordinal <= target.count and not target.is_full

    def _append(self, chunk: Chunk) -> None:
        target, items = self._target, chunk.items
        nbytes = _exact_bytes(items)
        if target.max_bytes is not None and target.nbytes + nbytes > target.max_bytes:
            target.is_full = self._entry.is_full = True
            log.warning("cache() has reached max_bytes=%d, so each epoch makes the rest again.", target.max_bytes)
            items = items.slice(0, len(items) * (target.max_bytes - target.nbytes) // nbytes)
            while len(items) and target.nbytes + (nbytes := _exact_bytes(items)) > target.max_bytes:
                items = items.slice(0, len(items) // 2)
        if len(items):
            target.runs.append((target.count, chunk._replace(items=_copied(items, is_for_keeping=True))))
            target.count += len(items)
            target.nbytes += nbytes

    def finish(self, total: int) -> None:
        entry, target = self._entry, self._target
        with entry.lock:
            if target.count == total and not entry.is_complete:
                entry.runs, entry.count, entry.is_complete = target.runs, total, True

    def close(self) -> None:
        pass


class EntryRegistry:
    """The entry and the fingerprints of one `cache()` call. A pickled or copied dataset starts with an empty one."""

    def __init__(self) -> None:
        self.fingerprints: dict[str, str] = {}
        self._slots: dict[Hashable, MemoryEntry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EntryRegistry, ()

    def entry(self, key: Hashable, max_bytes: int | None, *, is_unordered: bool) -> MemoryEntry:
        """The entry for `key`. One for another key is released, and lasts only as long as the iterators that use it."""
        entry = self._slots.setdefault(key, MemoryEntry(max_bytes, is_unordered=is_unordered))
        self._slots = {key: entry}
        return entry


def _exact_bytes(items: Items) -> int:
    # Not `nbytes`, which samples: a limit must hold for elements of very unequal size too.
    return sum(map(nested.estimate_bytes, items.values)) if isinstance(items, Objects) else items.nbytes


def _copied(items: Items, *, is_for_keeping: bool) -> Items:
    if isinstance(items, Records | JsonRows):
        return items.compact() if is_for_keeping else items  # Nothing writes to packed records.
    if isinstance(items, Batches):
        return Batches(_copied(items.inner, is_for_keeping=is_for_keeping), items.splits)
    if isinstance(items, Columns):
        copied = nested.map_leaves(_copy if is_for_keeping else _copy_column, items.arrays)
        return Columns(copied, len(items), plain=items.plain)
    return Objects(_copy(items.tolist()), items.nbytes)


def _copy_column(column: Any) -> Any:
    return _copy(column) if column.dtype.hasobject else arrays.copy(column)


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray and (not value.dtype.hasobject or _IMMUTABLE.issuperset(map(type, value.flat))):
        return value.copy()
    if kind in _IMMUTABLE or isinstance(value, np.number | np.bool_):
        return value
    if kind is dict:
        return {key: _copy(part) for key, part in value.items()}
    if kind is list or kind is tuple:
        return kind(value if _IMMUTABLE.issuperset(map(type, value)) else map(_copy, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_copy, value))
    if plan_in(value):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value  # Not copyable, such as an open file, so it is shared.


def _unlock_after_fork() -> None:
    for entry in _entries:
        if entry.lock.locked():  # The thread that held it is gone, perhaps in the middle of an addition.
            entry.lock = threading.Lock()
            entry.runs, entry.count, entry.nbytes, entry.is_complete = [], 0, 0, False


os.register_at_fork(after_in_child=_unlock_after_fork)
