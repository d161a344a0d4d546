"""Batching the rows of tables and JSON, where a value may be null and lists differ in length."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from aiorecords.errors import BatchError
from aiorecords.values import nested
from aiorecords.values.collate import collate, object_array
from aiorecords.values.items import Chain, Columns, concat


def collate_loosely(values: Sequence[Any]) -> Any:
    """As `collate`, but a missing key is None, and a field whose values cannot be stacked is an object array."""
    if all(type(value) is dict for value in values):
        keys = dict.fromkeys(chain.from_iterable(values))
        return {key: _field([row.get(key) for row in values]) for key in keys}
    return _field(values)


def holds_objects(rows: Chain) -> bool:
    """Whether `stack_loosely` could give anything else than plain stacking does."""
    return any(
        not isinstance(part, Columns) or any(leaf.dtype.hasobject for leaf in nested.leaves(part.arrays))
        for part in rows.runs()
    )


def stack_loosely(rows: Chain) -> Any:
    """What `collate_loosely` gives for `rows`, without touching each entry of their numeric columns."""
    if not isinstance(items := concat(rows.parts()), Columns):
        return collate_loosely(items.tolist())
    return nested.map_leaves(lambda leaf: _field(list(leaf)) if leaf.dtype.hasobject else leaf, items.stack())


def _field(values: Sequence[Any]) -> Any:
    first = values[0]
    # Keys that differ below the top are often data, and a column for each could take the square of the memory.
    if type(first) is dict and all(type(value) is dict and value.keys() == first.keys() for value in values):
        return collate_loosely(values)
    try:
        return collate(values)
    except BatchError:
        return object_array(values)
