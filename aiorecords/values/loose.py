"""Batching the rows of tables and JSON, where a value may be null and lists differ in length."""

from collections.abc import Sequence
from typing import Any

from aiorecords.errors import BatchError
from aiorecords.values import nested
from aiorecords.values.collate import collate, object_array
from aiorecords.values.items import Chain, Columns, concat


def collate_loosely(elements: Sequence[Any]) -> Any:
    """As `collate`, but a field whose values cannot be stacked is an object array of them as they are."""
    rows = [nested.children(element) for element in elements]
    if (first := rows[0]) is None:
        return _field(elements)
    if any(row is None or row.keys() != first.keys() for row in rows):
        return collate(elements)  # For its error.
    return nested.builder(elements[0])([_field([row[key] for row in rows if row]) for key in first])


def holds_objects(rows: Chain) -> bool:
    """Whether `stack_loosely` could give anything else than plain stacking does."""
    columns = (part.arrays for part in rows.runs() if isinstance(part, Columns))
    return any(leaf.dtype.hasobject for arrays in columns for leaf in nested.leaves(arrays))


def stack_loosely(rows: Chain) -> Any:
    """What `collate_loosely` gives for `rows`, without touching each entry of their numeric columns."""
    if not isinstance(items := concat(rows.parts()), Columns):
        return collate_loosely(items.tolist())
    return nested.map_leaves(lambda leaf: _field(list(leaf)) if leaf.dtype.hasobject else leaf, items.stack())


def _field(values: Sequence[Any]) -> Any:
    try:
        return collate(values) if nested.children(values[0]) is None else collate_loosely(values)
    except BatchError:
        return object_array(values)
