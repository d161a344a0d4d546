"""Arrays allocated from the block pool."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiorecords._native import core


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, without the page faults: the memory is reused once the array and all its views are gone."""
    return np.ndarray(shape, dtype, memoryview(core.Block(math.prod(shape) * np.dtype(dtype).itemsize)))
