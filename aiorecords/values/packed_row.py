"""One element's values, which a native parser has written side by side into a small buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

ALIGNMENT = 16
"""Every value starts at a multiple of this, which is also a multiple of its size."""


class PackedRow:
    """Reads a scalar at each `(dtype, offset)`, and takes the next of `others` for each None.

    Indexing a few views is several times faster than making an array for each value. `plain` gives Python's scalars.
    """

    def __init__(self, fields: Sequence[tuple[np.dtype[Any], int] | None], *, plain: bool = False) -> None:
        self._plain = plain
        types = list(dict.fromkeys(field[0] for field in fields if field))
        others = iter(range(len(fields)))
        self._codes: list[Any] = [dtype.char for dtype in types]
        self._picks = [
            (types.index(field[0]), field[1] // field[0].itemsize) if field else (-1, next(others)) for field in fields
        ]

    def values(self, row: bytearray, others: Sequence[Any]) -> list[Any]:
        views: list[Any] = [
            memoryview(row).cast(code) if self._plain else np.frombuffer(row, code) for code in self._codes
        ]
        views.append(others)
        return [views[view][index] for view, index in self._picks]
