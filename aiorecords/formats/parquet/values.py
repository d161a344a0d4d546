"""Arrow arrays as numpy columns. What numpy cannot hold exactly, such as a null, goes in an object array."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from aiorecords._native import arrays as pooled
from aiorecords.values import nested
from aiorecords.values.collate import object_array
from aiorecords.values.composite import Array

_NUMBER_NAMES = (
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
)
_NUMBERS = {pa.from_numpy_dtype(np.dtype(name)).id: np.dtype(name) for name in _NUMBER_NAMES}


def to_column(array: Any) -> Any:
    """An array with a row for each entry, or for a struct without nulls a dict of them."""
    kind = array.type
    if kind.id in _NUMBERS and not array.null_count:
        return _numbers(array)
    if isinstance(array, pa.ExtensionArray):
        return to_column(array.storage)
    if types.is_dictionary(kind):
        return to_column(array.dictionary_decode())
    if types.is_time(kind):
        return to_column(
            array.view(pa.int64() if kind.bit_width == 64 else pa.int32()).cast(pa.int64()).view(pa.duration(kind.unit))
        )
    if not (types.is_nested(kind) or (types.is_primitive(kind) and not types.is_null(kind))):
        return object_array(array.to_pylist())
    if not array.null_count:
        return _nested(array) if types.is_nested(kind) else _numbers(array)
    # Not `drop_null`, which has no kernel for some of what may be nested, such as string views.
    column = _as_objects(_nested(array) if types.is_nested(kind) else _numbers(array), len(array))
    column[_numbers(array.is_null())] = None
    return column


def _nested(array: Any) -> Any:
    kind = array.type
    if types.is_map(kind):
        return _lists(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), as_pairs=True)
    if not types.is_struct(kind):
        return _lists(array)
    columns = {field.name: to_column(part) for field, part in zip(kind, array.flatten(), strict=True)}
    if len(columns) < kind.num_fields:
        raise pa.ArrowInvalid(f"a struct has two fields of one name: {kind}")
    return columns


def _numbers(array: Any) -> Array:
    """Not pyarrow's `to_numpy`, which imports pandas if that is installed."""
    kind, data = array.type, array.buffers()[1] or b""
    if types.is_boolean(kind):
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=array.offset + len(array), bitorder="little")
        return bits[array.offset :].view(bool)
    if types.is_date32(kind):
        return _numbers(array.view(pa.int32())).astype("datetime64[D]")
    if (dtype := _NUMBERS.get(kind.id)) is None:
        dtype = np.dtype(f"{'m' if types.is_duration(kind) else 'M'}8[{getattr(kind, 'unit', 'ms')}]")
    # Arrow's allocator gives memory back to the system if another thread frees it, and must then fault it in again.
    return pooled.copy(np.frombuffer(data, dtype, len(array), array.offset * kind.byte_width if len(array) else 0))


def _lists(array: Any, *, as_pairs: bool = False) -> Array:
    """Each list as an array of its own. Its entries are numbers only if none of them is null."""
    entries = array.flatten()
    lengths = _numbers(array.value_lengths())
    if array.null_count:
        lengths[_numbers(array.is_null())] = 0
    bounds = [0, *np.cumsum(lengths).tolist()]
    column = to_column(entries)
    if as_pairs:
        column = tuple(column.values())
    if not isinstance(column, np.ndarray):
        column = _as_objects(column, len(entries))
    if column.dtype.hasobject:
        rows = [column[start:stop].copy() for start, stop in pairwise(bounds)]
        if entries.null_count and isinstance(empty := to_column(entries.slice(0, 0)), np.ndarray):
            rows = [_tightened(row, empty.dtype) for row in rows]
        return object_array(rows)
    return object_array(pooled.split(column, bounds))


def _tightened(row: Array, dtype: np.dtype[Any]) -> Array:
    """So that a list's type does not depend on the lists that were decoded with it."""
    return row if dtype.hasobject or any(entry is None for entry in row) else np.array(list(row), dtype)


def _as_objects(column: Any, count: int) -> Array:
    return object_array(nested.transpose(column, pooled.rows, count))
