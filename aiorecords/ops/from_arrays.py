"""`from_arrays`: the rows of arrays in memory. Its position is just a count, so resuming costs nothing."""

from typing import Any

from aiorecords._native import arrays
from aiorecords.engine import Call, Chunk, Length, Position, Scope, Stage, operator
from aiorecords.engine.chunk import elements_per_chunk
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import MAX_EAGER_BYTES, MAX_EAGER_ELEMENTS, Eager
from aiorecords.values import nested
from aiorecords.values.items import Columns, Items, scaled


@operator
class FromArrays(Eager):
    name = "from_arrays"
    columns: Columns

    def identity(self) -> Call:
        return Call(self.name, (f"{len(self.columns)} rows",))

    def length(self, may_read: bool) -> Length:
        return len(self.columns)

    async def data(self, scope: Scope) -> object:
        return self.columns.arrays

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        count = len(self.columns)
        return None if count > MAX_EAGER_ELEMENTS or self.columns.nbytes > MAX_EAGER_BYTES else self._copy(0, count)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        count, size = len(self.columns), elements_per_chunk(self.columns)
        for start in range(position.skip, count, size):
            # Always on a thread: the arrays may be mapped from a slow disk.
            yield Chunk(await scope.work(self._copy, start, min(count, start + size)), None, start)

    def _copy(self, start: int, stop: int) -> Columns:
        def rows(array: Any) -> Any:
            # In this machine's byte order, which joining chunks would otherwise give to only some batches.
            return nested.copy_entries(arrays.copy(array[start:stop], array.dtype.newbyteorder("=")))

        nbytes = scaled(self.columns.nbytes, stop - start, len(self.columns))
        return Columns(nested.map_leaves(rows, self.columns.arrays), stop - start, nbytes=nbytes)
