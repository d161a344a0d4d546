"""`range`. Its position is just a count, so resuming costs nothing."""

import numpy as np

from aiorecords.engine import Call, Chunk, Plan, Position, Scope, Stage, operator
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS
from aiorecords.values.items import Columns


@operator
class Range(Plan):
    name = "range"
    numbers: range

    def identity(self) -> Call:
        return Call.of(self.name, self.numbers.start, self.numbers.stop, self.numbers.step)

    def length(self, may_read: bool) -> int:
        # Not len(), which stops at 63 bits.
        return max(0, -((self.numbers.start - self.numbers.stop) // self.numbers.step))

    async def data(self, scope: Scope) -> object:
        return None

    async def stage(self, scope: Scope, position: Position) -> Stage:
        count = self.length(may_read=False)
        for start in range(position.skip, count, MAX_CHUNK_ELEMENTS):
            steps = np.arange(min(MAX_CHUNK_ELEMENTS, count - start), dtype=np.int64)
            yield Chunk(Columns(steps * self.numbers.step + self.numbers[start], len(steps), plain=True), None, start)
