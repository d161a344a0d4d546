"""Lines that are known to be valid JSON. They stay packed, since their values can take thirty times the memory."""

import contextlib
import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from aiorecords.formats.records import BUFFER, LENGTH, START, Records
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items

# The columns of the facts about each line, as in kernels/json.h.
NBYTES, IS_UNUSUAL = range(2)
FACTS_WIDTH = 2

_LINES_AT_ONCE = 256
"""Other threads can take the GIL only between such runs."""


class JsonRows(Items):
    """The value of each line, or a dict of its `columns`. `nbytes` is what the values will take.

    They have no `layout`, since stacking them can fail, and `batch` must do that itself to raise or skip in order.
    """

    __slots__ = ("_columns", "_facts", "_nbytes", "lines")

    def __init__(self, lines: Records, facts: Indices, columns: tuple[str, ...] | None) -> None:
        self.lines = lines
        self._facts = facts
        self._columns = columns
        self._nbytes: int | None = None

    def __len__(self) -> int:
        return len(self._facts)

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            # Not numpy's sum, for the reason that `Records` gives.
            self._nbytes = sum(self._facts[:, NBYTES].tolist())
        return self._nbytes

    @property
    def reorder_bytes(self) -> int:
        return self.lines.reorder_bytes

    @property
    def is_lazy(self) -> bool:
        return True

    def slice(self, start: int, stop: int) -> "JsonRows":
        return JsonRows(self.lines.slice(start, stop), self._facts[start:stop], self._columns)

    def take(self, indices: Indices) -> "JsonRows":
        return JsonRows(self.lines.take(indices), self._facts.take(indices, axis=0), self._columns)

    def compact(self) -> "JsonRows":
        return JsonRows(self.lines.compact(), self._facts.copy(), self._columns)

    def join(self, others: Sequence["JsonRows"]) -> "JsonRows | None":
        if any(other._columns != self._columns for other in others):
            return None
        facts = np.concatenate([part._facts for part in (self, *others)])
        return JsonRows(self.lines.join([other.lines for other in others]), facts, self._columns)

    def tolist(self) -> list[Any]:
        values: list[Any] = []
        for start in range(0, len(self), _LINES_AT_ONCE):
            stop = min(len(self), start + _LINES_AT_ONCE)
            decoded = _decoded(self.lines.slice(start, stop), any(self._facts[start:stop, IS_UNUSUAL].tolist()))
            if self._columns is not None:
                decoded = [{name: row.get(name) for name in self._columns} for row in decoded]
            values += decoded
        return values


def _decoded(lines: Records, has_unusual: bool) -> list[Any]:
    import msgspec

    if not has_unusual:
        with contextlib.suppress(msgspec.DecodeError):  # It refuses a lone surrogate, and 1e999.
            # One call for many lines reuses its buffer for strings that have escapes.
            return msgspec.json.Decoder().decode_lines(_joined(lines))
    return [json.loads(line.decode()) for line in lines.tolist()]


def _joined(lines: Records) -> bytes | memoryview:
    """The lines end to end, which takes no copy if they lie so already."""
    buffers, starts, lengths = (lines.table[:, column].tolist() for column in (BUFFER, START, LENGTH))
    *adjacent, end = accumulate(lengths, initial=starts[0])
    if starts == adjacent and len(set(buffers)) == 1:
        return memoryview(lines.buffers[buffers[0]])[starts[0] : end]
    return b"".join(lines.tolist())
