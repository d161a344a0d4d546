"""`from_arrays`: the rows of arrays in memory. Its position is just a count, so resuming costs nothing."""

from typing import Any

import numpy as np

from aiorecords.engine import Call, Chunk, Length, Plan, Position, Scope, Stage, operator
from aiorecords.engine.chunk import elements_per_chunk
from aiorecords.values import nested
from aiorecords.values.items import Columns


@operator
class FromArrays(Plan):
    name = "from_arrays"
    columns: Columns

    def identity(self) -> Call:
        return Call(self.name, (f"{len(self.columns)} rows",))

    def length(self, may_read: bool) -> Length:
        return len(self.columns)

    async def data(self, scope: Scope) -> object:
        return self.columns.arrays

    async def stage(self, scope: Scope, position: Position) -> Stage:
        count, size = len(self.columns), elements_per_chunk(self.columns)
        for start in range(position.skip, count, size):
            # Always on a thread: the arrays may be mapped from a slow disk.
            yield Chunk(await scope.work(self._copy, start, min(count, start + size)), None, start)

    def _copy(self, start: int, stop: int) -> Columns:
        def rows(array: Any) -> Any:
            # In this machine's byte order, which joining chunks would otherwise give to only some batches.
            return nested.copy_entries(np.array(array[start:stop], array.dtype.newbyteorder("="), order="C"))

        return Columns(nested.map_leaves(rows, self.columns.arrays), stop - start)
