"""Converting Python values to the lists that a Feature stores: int64, float32 or bytes. A lossy conversion raises.

The one loss allowed is rounding float64 to float32. Shapes are not stored, so regular nesting is flattened.
"""

from array import array
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from aiorecords.errors import EncodeError
from aiorecords.values.composite import Array, Indices, Ragged, Sparse

# As in kernels/encode.h.
NOTHING, BYTES, FLOAT, INT64 = range(4)

_STRINGS = (bytes, str, bytearray, memoryview)
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.float16, np.float32)
_USUAL_ARRAYS = frozenset([np.ndarray, np.int64, np.float32])
_STORED_AS_IS = {np.dtype(np.int64): INT64, np.dtype(np.float32): FLOAT}
_MAX_DEPTH = 64
_TYPES = "Use ints, floats, bytes or str, or lists or arrays of them"


class EncodedColumn(NamedTuple):
    """One feature's values for some rows. Its splits are a copy, which the kernel can rely on."""

    kind: int
    values: Any
    """A flat int64 or float32 array, or a tuple of bytes."""
    splits: Indices | None
    """Where each row starts in `values` and the last ends. None if the rows are equally long."""
    rows: int

    def slice(self, start: int, stop: int) -> "EncodedColumn":
        if self.splits is None:
            width = len(self.values) // self.rows
            return EncodedColumn(self.kind, self.values[start * width : stop * width], None, stop - start)
        splits = self.splits[start : stop + 1]
        return EncodedColumn(self.kind, self.values[splits[0] : splits[-1]], splits - splits[0], stop - start)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.values)) + 2 * len(self.values) if self.kind == BYTES else 8 * len(self.values)


def one_row(name: str, value: Any) -> EncodedColumn:
    """`value` as the feature `name` of one record."""
    try:
        _check_name(name)
        if type(value) in _USUAL_ARRAYS and (kind := _STORED_AS_IS.get(value.dtype)):
            return EncodedColumn(kind, np.array(value, order="C").ravel(), None, 1)
        if isinstance(value, Sparse):
            value = _sparse_rows(value, 1).values
        return EncodedColumn(*_flatten(value), None, 1)
    except EncodeError as error:
        raise EncodeError(f"feature {name!r}: {error}") from None


def many_rows(name: str, value: Any) -> EncodedColumn:
    """`value` as the feature `name` of as many records, or steps, as it has rows."""
    try:
        _check_name(name)
        if (
            type(value) is np.ndarray
            and value.ndim
            and (kind := _STORED_AS_IS.get(value.dtype))
            and value.flags.aligned
        ):
            return EncodedColumn(kind, value.ravel(), None, len(value))
        if isinstance(value, Sparse):
            value = _sparse_rows(value, 2)
        return _ragged_column(value) if isinstance(value, Ragged) else _column(value)
    except EncodeError as error:
        raise EncodeError(f"feature {name!r}: {error}") from None


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise EncodeError(f"a name must be a str, not {type(name).__name__}.")
    if not name.isascii():
        _as_bytes(name)


def _column(value: Any) -> EncodedColumn:
    if _is_array(value):
        value = _as_array(value)
        if value.ndim and value.dtype != object:
            return EncodedColumn(*_from_array(value), None, len(value))
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        raise EncodeError(f"expected a list or array with an entry for each row, not {type(value).__name__}.")
    return _listed_column(value)


def _listed_column(value: Any) -> EncodedColumn:
    types = set(map(type, value))
    if not any(map(_is_nested, types)):
        return EncodedColumn(*_from_scalars(value, types), None, len(value))
    if types == {np.ndarray} and len({row.dtype for row in value}) == 1 and value[0].dtype != object:
        sizes, flat = [row.size for row in value], _from_array(np.concatenate(value, axis=None))
    elif types == {list} and not any(map(_is_nested, set(map(type, chain.from_iterable(value))))):
        sizes, flat = list(map(len, value)), _flatten(list(chain.from_iterable(value)))
    else:
        rows = [_leaves(row)[0] for row in value]
        sizes, flat = list(map(len, rows)), _flatten(list(chain.from_iterable(rows)))
    return EncodedColumn(*flat, np.cumsum([0, *sizes], dtype=np.int64), len(sizes))


def _ragged_column(value: Ragged) -> EncodedColumn:
    inner = value.values
    if isinstance(inner, Ragged):
        raise EncodeError("a Ragged of Ragged rows would lose its inner rows. Store their lengths as another feature.")
    column, splits = _column(inner), np.asarray(value.row_splits)
    is_valid = splits.ndim == 1 and splits.dtype.kind in "iu" and len(splits) > 0
    if not is_valid or splits[0] != 0 or splits[-1] != column.rows or (splits[1:] < splits[:-1]).any():
        raise EncodeError(f"row_splits must rise from 0 to the number of values, which is {column.rows}.")
    if column.splits is not None and len(set(np.diff(column.splits).tolist())) > 1:
        raise _uneven()
    width = len(column.values) // max(column.rows, 1)
    return EncodedColumn(column.kind, column.values, splits.astype(np.int64) * width, len(splits) - 1)


def _sparse_rows(value: Sparse, rank: int) -> Ragged:
    """A sparse value as a `Ragged`. Its values must fill the start of each row, as those of `VarLenFeature` do."""
    indices, values, shape = np.asarray(value.indices), _as_array(value.values), np.asarray(value.dense_shape)
    if shape.shape == (rank,) and values.ndim == 1 and indices.shape == (len(values), rank):
        order = np.lexsort(indices.T[::-1])
        indices = indices[order]
        rows, count = (indices[:, 0], int(shape[0])) if rank == 2 else (np.zeros(len(values), np.int64), 1)
        splits = np.searchsorted(rows, np.arange(count + 1))
        is_inside = count >= 0 and splits[0] == 0 and splits[-1] == len(values)
        if is_inside and (indices[:, -1] == np.arange(len(values)) - np.repeat(splits[:-1], np.diff(splits))).all():
            return Ragged(values[order], splits)
    raise EncodeError(
        f"only a Sparse of rank {rank} whose values fill the start of each row can be stored, since positions are "
        "not. Store its indices and its values as two features."
    )


def _flatten(value: Any) -> tuple[int, Any]:
    if isinstance(value, np.number):
        value = np.asarray(value)
    if _is_array(value) and (value := _as_array(value)).dtype != object:
        return _from_array(value)
    if type(value) is list and not any(map(_is_nested, types := set(map(type, value)))):
        return _from_scalars(value, types)
    leaves = _leaves(value)[0]
    return _from_scalars(leaves, set(map(type, leaves)))


def _leaves(value: Any, depth: int = 0) -> tuple[list[Any], tuple[int, ...]]:
    """The scalars in `value`, and its shape."""
    if depth > _MAX_DEPTH:
        raise EncodeError(f"its lists are nested more than {_MAX_DEPTH} deep, or hold themselves.")
    if isinstance(value, Ragged | Sparse):
        raise _uneven()
    if not _is_nested(type(value)):
        return [value], ()
    if _is_array(value):
        value = _as_array(value)
        if value.dtype != object:
            kind, flat = _from_array(value)
            return list(flat) if kind == BYTES else flat.tolist(), value.shape
        return _leaves(value.tolist(), depth + 1)
    if not any(map(_is_nested, set(map(type, value)))):
        return list(value), (len(value),)
    parts = [_leaves(part, depth + 1) for part in value]
    if len({shape for _, shape in parts}) > 1:
        raise _uneven()
    return [leaf for leaves, _ in parts for leaf in leaves], (len(parts), *parts[0][1])


def _uneven() -> EncodeError:
    return EncodeError(
        "rows of unequal length would be lost in one flat list. Store their lengths as another feature, "
        "or use a feature list of encode_sequence_example."
    )


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | array) or (hasattr(value, "__array__") and not isinstance(value, np.generic))


def _is_nested(kind: type) -> bool:
    if issubclass(kind, (int, float, bytes, str, np.generic)):
        return False
    return issubclass(kind, (list, tuple, range, array)) or hasattr(kind, "__array__")


def _as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and np.ma.getmask(value).any():
        raise EncodeError("masked values cannot be stored. Fill them first.")
    converted = np.asarray(value)
    # pandas and Arrow convert integers with missing values to floats, which would change the feature's kind.
    if converted.dtype.kind == "f" and "int" in str(getattr(value, "dtype", getattr(value, "type", ""))).lower():
        raise EncodeError("missing values cannot be stored. Fill them first.")
    return converted


def _from_array(values: Array) -> tuple[int, Any]:
    dtype = values.dtype
    if dtype.kind in "biu":
        if dtype.kind == "u" and dtype.itemsize == 8 and values.size and int(values.max()) >> 63:
            raise _out_of_range(int(values.max()))
        return INT64, values.astype(np.int64, order="C").ravel()
    if dtype.kind in "SUT":
        return BYTES, tuple(map(_as_bytes, values.ravel().tolist()))
    if dtype.kind == "f" and dtype.itemsize == 8:
        return FLOAT, _rounded(values)
    if np.can_cast(dtype, np.float32):
        return FLOAT, values.astype(np.float32, order="C").ravel()
    raise EncodeError(f"values of type {dtype} cannot be stored exactly. Convert them, or store their bytes.")


def _rounded(values: Array) -> Array:
    with np.errstate(all="ignore"):
        rounded = values.astype(np.float32, order="C").ravel()
    infinite = np.isinf(rounded)
    if infinite.any() and len(lost := [x for x in values.ravel()[infinite].tolist() if abs(x) != np.inf]):
        raise EncodeError(f"{lost[0]} is too large for a float32, which is what a feature stores.")
    return rounded


def _from_scalars(values: Any, types: set[type]) -> tuple[int, Any]:
    if not types:
        return NOTHING, ()
    if types == {bytes}:
        return BYTES, tuple(values)
    if all(issubclass(kind, _STRINGS) for kind in types):
        return BYTES, tuple(map(_as_bytes, values))
    for kind in types:
        if kind is type(None):
            raise EncodeError("None cannot be stored. Leave the feature out, or give an empty list.")
        if issubclass(kind, np.timedelta64) or not issubclass(kind, (*_NUMBERS, *_STRINGS)):
            raise EncodeError(f"a value of type {kind.__name__} cannot be stored exactly. {_TYPES}.")
    if any(issubclass(kind, _STRINGS) for kind in types):
        raise EncodeError("numbers and strings cannot share a feature.")
    whole = [kind for kind in types if issubclass(kind, _INTEGERS)]
    if len(whole) == len(types):
        try:
            return INT64, np.array(values if types == {int} else list(map(int, values)), np.int64)
        except OverflowError:
            raise _out_of_range(next(x for x in map(int, values) if not -(2**63) <= x < 2**63)) from None
    for number in (int(value) for value in values if isinstance(value, _INTEGERS)) if whole else ():
        if abs(number) > 2**24 and (abs(number) >= 2**127 or int(np.float32(number)) != number):
            raise EncodeError(f"the integer {_format_integer(number)} is among floats, and no float32 equals it.")
    return FLOAT, _rounded(np.array(values, np.float64))


def _as_bytes(value: Any) -> bytes:
    if not isinstance(value, str):
        if not isinstance(value, bytes | bytearray | memoryview):
            raise EncodeError("missing values cannot be stored. Fill them first.")
        return bytes(value)
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise EncodeError("a str with a lone surrogate has no UTF-8 form. Give bytes instead.") from None


def _out_of_range(number: int) -> EncodeError:
    return EncodeError(f"{_format_integer(number)} does not fit in an int64. Store it as bytes, or as two features.")


def _format_integer(number: int) -> str:
    return str(number) if number.bit_length() < 200 else f"a number of {number.bit_length()} bits"
