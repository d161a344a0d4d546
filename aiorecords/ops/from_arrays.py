"""Sources that are already in memory. Their position is just a count, so resuming costs nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS, Chunk, Position, Stage, elements_per_chunk
from aiorecords.engine.plan import Length, Plan, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.values import nested
from aiorecords.values.items import Columns, Objects


@operator
class Range(Plan):
    name = "range"
    numbers: range

    @property
    def _count(self) -> int:
        """Python's `len` stops at 63 bits."""
        return max(0, -((self.numbers.start - self.numbers.stop) // self.numbers.step))

    def identity(self) -> str:
        return call(self.name, self.numbers.start, self.numbers.stop, self.numbers.step)

    def length(self, may_read: bool) -> Length:
        return self._count

    async def data(self, scope: Scope) -> object:
        return None

    async def stage(self, scope: Scope, position: Position) -> Stage:
        for start, stop in _spans(position, self._count, MAX_CHUNK_ELEMENTS):
            numbers = np.arange(stop - start, dtype=np.int64) * self.numbers.step + self.numbers[start]
            yield Chunk(Columns(numbers, len(numbers), plain=True), None, start)


@operator
class FromArrays(Plan):
    name = "from_arrays"
    columns: Columns

    def identity(self) -> str:
        return f"{self.name}({len(self.columns)} rows)"

    def length(self, may_read: bool) -> Length:
        return len(self.columns)

    async def data(self, scope: Scope) -> object:
        return self.columns.arrays

    async def stage(self, scope: Scope, position: Position) -> Stage:
        for start, stop in _spans(position, len(self.columns), elements_per_chunk(self.columns)):
            # Always on a thread: the arrays may be mapped from a slow disk.
            yield Chunk(await scope.work(self._copy, start, stop), None, start)

    def _copy(self, start: int, stop: int) -> Columns:
        def rows(array: Any) -> Any:
            # In this machine's byte order, which joining chunks would otherwise give to only some batches.
            return nested.copy_entries(np.array(array[start:stop], array.dtype.newbyteorder("="), order="C"))

        return Columns(nested.map_leaves(rows, self.columns.arrays), stop - start)


@operator
class FromItems(Plan):
    name = "from_items"
    values: list[Any]

    def identity(self) -> str:
        return f"{self.name}({len(self.values)} items)"

    def length(self, may_read: bool) -> Length:
        return len(self.values)

    async def data(self, scope: Scope) -> object:
        return self.values

    async def stage(self, scope: Scope, position: Position) -> Stage:
        for start, stop in _spans(position, len(self.values), elements_per_chunk(Objects(self.values))):
            items = Objects(self.values[start:stop])
            yield Chunk(Objects(await scope.work(nested.deep_copy, items.values, nbytes=items.nbytes)), None, start)


def _spans(position: Position, count: int, size: int) -> Iterator[tuple[int, int]]:
    for start in range(position[1], count, size):
        yield start, min(count, start + size)
