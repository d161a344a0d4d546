"""Arrays allocated from the block pool, and parts of arrays that do not keep the rest alive."""

import math
import sys
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiorecords._native import core

_MIN_POOLED_BYTES = 64 << 10
_NUMPY_CORE = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
core.load_numpy(sys.modules[f"{_NUMPY_CORE}._multiarray_umath"]._ARRAY_API)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, without the page faults: the memory is reused once the array and all its views are gone."""
    return np.ndarray(shape, dtype, memoryview(core.Block(math.prod(shape) * np.dtype(dtype).itemsize)))


def copy(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A C-contiguous copy, which `split` need not copy again."""
    if not _is_poolable(array, array.nbytes):
        return np.array(array, dtype, order="C")
    result = empty(array.shape, array.dtype if dtype is None else dtype)
    result[...] = array
    return result


def take(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    """`array[rows]` for rows that are in bounds, which `split` need not copy again."""
    if not _is_poolable(array, array.nbytes // max(1, len(array)) * len(rows)):
        return array.take(rows, axis=0)
    # In its default mode, numpy would write to a temporary array first.
    return array.take(rows, axis=0, out=empty((len(rows), *array.shape[1:]), array.dtype), mode="wrap")


def split(array: NDArray[Any], bounds: list[int], *, move: bool = False) -> list[NDArray[Any]]:
    """The slices from each of `bounds` to the next, each of which keeps only about its own size in memory.

    Those that fill a page of pooled memory are not copied. With `move`, Python objects may be taken out of `array`,
    which must not be used again. That saves two visits to each for its reference count.
    """
    parts = core.split_array(array, bounds, move)
    return [array[start:stop].copy() for start, stop in pairwise(bounds)] if parts is None else parts


def rows(array: NDArray[Any]) -> list[Any]:
    """As `list(array)`, where each row keeps only about its own size in memory."""
    if array.ndim == 1 and array.dtype.kind != "V":  # A structured scalar is a view.
        return list(array)
    parts = core.split_array(array, None, False)
    return [row.copy() for row in array] if parts is None else parts


def _is_poolable(array: NDArray[Any], nbytes: int) -> bool:
    return nbytes >= _MIN_POOLED_BYTES and not array.dtype.hasobject
