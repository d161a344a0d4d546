"""`zip`: several inputs side by side."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from aiorecords.engine import Chunk, Length, Nary, Position, Scope, Stage, Stateful, operator
from aiorecords.engine.checkpoint.state import START
from aiorecords.engine.chunk import GAP
from aiorecords.engine.metrics import StageMetrics
from aiorecords.ops.eager import Eager, evaluated
from aiorecords.values import nested
from aiorecords.values.items import Chain, Columns, Items, Objects, concat
from aiorecords.values.sparse import SparseItems, alike, as_sparse, pick, spread


@operator
class Zip(Nary, Stateful, Eager):
    name = "zip"
    state_type = list[Position]
    shape: Any
    """A nested value with each input's index in the place of its elements."""

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source in self.sources]
        return None if None in lengths else min(length or 0 for length in lengths)

    async def data(self, scope: Scope) -> object:
        return self.shape

    def evaluate(self, metrics: StageMetrics) -> Items | None:
        inputs = [evaluated(source, metrics, str(index)) for index, source in enumerate(self.sources)]
        parts = [items for items in inputs if items is not None]
        if len(parts) < len(inputs):
            return None
        count = min(map(len, parts))
        return self._zipped([Chain([items.slice(0, count)]) for items in parts], has_gaps=False)

    async def chunks(self, scope: Scope, state: list[Position]) -> Stage:
        inputs = enumerate(zip(self.sources, state or [START] * len(self.sources), strict=True))
        has_gaps = scope.settings.on_skip is not None
        cursors = [
            source.open(scope, at, str(index), needed=scope.needed, leaves_gaps=has_gaps).prefetch()
            for index, (source, at) in inputs
        ]
        while True:
            for cursor in cursors:
                if not await cursor.more():
                    return
            state = [cursor.position for cursor in cursors]
            count = min(cursor.available for cursor in cursors)
            runs = [Chain(cursor.take_parts(count)) for cursor in cursors]
            items = await scope.work(self._zipped, runs, has_gaps, nbytes=sum(run.nbytes for run in runs))
            if len(items):
                yield Chunk(items, state)

    def _zipped(self, runs: Sequence[Chain], has_gaps: bool) -> Items:
        parts = [concat(alike(run.parts())) for run in runs]
        if any(isinstance(part, SparseItems) for part in parts):
            rows = reduce(np.intersect1d, [as_sparse(part).rows for part in parts])
            return spread(self._zipped([Chain([pick(part, rows)]) for part in parts], has_gaps), rows, len(parts[0]))
        parts = _without_gaps(parts) if has_gaps else parts
        if not (count := len(parts[0])):
            return Objects([])
        columns = [part for part in parts if isinstance(part, Columns)]
        if len(columns) == len(parts) and len({part.plain for part in columns}) == 1:
            zipped = nested.map_leaves(lambda index: columns[index].arrays, self.shape)
            return Columns(zipped, count, plain=columns[0].plain)
        return Objects(list(nested.transpose(self.shape, lambda index: parts[index].tolist(), count)))


def _without_gaps(parts: list[Items]) -> list[Items]:
    gaps = [row for part in parts if isinstance(part, Objects) for row, value in enumerate(part.values) if value is GAP]
    return [part.take(np.delete(np.arange(len(part)), gaps)) for part in parts] if gaps else parts
