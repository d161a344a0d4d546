"""`range`. Its position is just a count, so resuming costs nothing."""

import numpy as np

from aiorecords.engine import Call, Chunk, Position, Scope, Stage, operator
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import MAX_EAGER_ELEMENTS, Eager
from aiorecords.values.items import Columns, Items


@operator
class Range(Eager):
    name = "range"
    numbers: range

    def identity(self) -> Call:
        return Call.of(self.name, self.numbers.start, self.numbers.stop, self.numbers.step)

    def length(self, may_read: bool) -> int:
        # Not len(), which stops at 63 bits.
        return max(0, -((self.numbers.start - self.numbers.stop) // self.numbers.step))

    async def data(self, scope: Scope) -> object:
        return None

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        count = self.length(may_read=False)
        return self._columns(0, count) if count <= MAX_EAGER_ELEMENTS else None

    async def stage(self, scope: Scope, position: Position) -> Stage:
        count = self.length(may_read=False)
        for start in range(position.skip, count, MAX_CHUNK_ELEMENTS):
            yield Chunk(self._columns(start, min(MAX_CHUNK_ELEMENTS, count - start)), None, start)

    def _columns(self, start: int, count: int) -> Columns:
        first = self.numbers[start] if count else 0
        return Columns(np.arange(count, dtype=np.int64) * self.numbers.step + first, count, plain=True)
