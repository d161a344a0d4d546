"""Parsing one Example at a time, with all that does not depend on the record worked out beforehand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aiorecords._native import core
from aiorecords.values.packed_row import ALIGNMENT, PackedRow

SPAN_BYTES = 16
"""What the parser writes for each value of a bytes feature."""

Field = tuple[str, np.dtype[Any], tuple[int, ...]]


class ExampleRowParser:
    """For features of a fixed shape: the name, type and shape of each of `native`'s columns."""

    def __init__(self, native: core.ExampleParser, fields: Sequence[Field]) -> None:
        self._native = native
        self._names = [name for name, _, _ in fields]
        self._others: list[tuple[np.dtype[Any], tuple[int, ...], int]] = []
        scalars, offset = [], 0
        for _, dtype, shape in fields:
            is_scalar = not shape and not dtype.hasobject
            scalars.append((dtype, offset) if is_scalar else None)
            self._others += [] if is_scalar else [(dtype, shape, offset)]
            size = int(np.prod(shape)) * (SPAN_BYTES if dtype.hasobject else dtype.itemsize)
            offset += -(-size // ALIGNMENT) * ALIGNMENT
        self._row = PackedRow(scalars)

    def parse(self, record: bytes) -> dict[str, Any] | None:
        """None for a bad record."""
        if not (parsed := self._native.parse_row(record)):
            return None
        row, strings = parsed[0], iter(parsed[1])
        others = [
            np.ndarray(shape, dtype, row, offset)
            if not dtype.hasobject
            else next(strings).reshape(shape)
            if shape
            else next(strings)[0]
            for dtype, shape, offset in self._others
        ]
        return dict(zip(self._names, self._row.values(row, others), strict=True))
