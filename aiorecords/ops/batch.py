"""Making batches, and taking them apart."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from aiorecords._native import arrays
from aiorecords.engine.checkpoint.flushes import Gathering
from aiorecords.engine.chunk import START, Chunk, Mark, Stage
from aiorecords.engine.plan import Length, Marked, Part, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.errors import BatchError
from aiorecords.formats.records import Records
from aiorecords.values import nested
from aiorecords.values.collate import batch_size, collate, stack_leaves, uncollate
from aiorecords.values.composite import Indices
from aiorecords.values.items import Batches, Columns, Items, Objects, Outcome
from aiorecords.values.padding import Padding

MIN_BATCHES_PER_RANK = 8
"""With fewer, splitting before `unbatch` would leave the ranks far from even."""

COLUMN_ROWS = 32
"""A batch of fewer rows is cheaper to take apart than to pass on as a chunk of its own."""


@operator
class Batch(Unary, Marked):
    name = "batch"
    advice = "Batch before you parse or map, so that whole batches are made at once."
    size: int
    drop_remainder: bool
    padding: Padding | None = None

    @property
    def label(self) -> str:
        return "padded_batch" if self.padding else "batch"

    def identity(self) -> str:
        padding = self.padding or Padding()
        options = {"padded_shapes": padding.shapes, "padding_values": padding.values}
        return call(self.label, self.size, drop_remainder=self.drop_remainder, **options)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        if length is None or length == math.inf:
            return length
        return length // self.size if self.drop_remainder else -(-length // self.size)

    def commutes_with(self, part: Part) -> bool:
        return part.regroups

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        source = Gathering(scope, self, *(mark or (START, 0)))
        # Where a short batch is never given out, a failure needs no break.
        fill = source.cursor.fill if self.drop_remainder else source.fill
        while True:
            available = await fill(self.size)
            count = available - available % self.size or (0 if self.drop_remainder else available)
            if count:
                mark = source.cursor.position, source.ordinal
                items, splits = source.take(count), np.array([*range(0, count, self.size), count])
                if isinstance(items, Records | Columns) and not self.padding:
                    yield Chunk(Batches(items, splits), mark)
                else:
                    batches, error = await scope.work(self._stack, scope, items, splits, nbytes=items.nbytes)
                    if len(batches):
                        yield Chunk(batches, mark)
                    if error is not None:
                        raise error
            if available < self.size and not source.cross():
                return

    def _stack(self, scope: Scope, items: Items, splits: Indices) -> Outcome:
        stack: Callable[[Sequence[Any]], Any] = self.padding.collate if self.padding else _collate_on_pool
        elements, batches = items.tolist(), []
        try:
            for start, stop in pairwise(splits.tolist()):
                try:
                    batches.append(stack(elements[start:stop]))
                except BatchError as error:
                    if not scope.setting.on_skip:
                        raise
                    scope.setting.on_skip(error)
        except Exception as error:
            return Outcome(Objects(batches), error)
        return Outcome(Objects(batches))


@operator
class Unbatch(Unary, Marked):
    name = "unbatch"

    def commutes_with(self, part: Part) -> bool:
        length = self.source.length(may_read=False)
        return not part.even and (length is None or length >= MIN_BATCHES_PER_RANK * part.world_size)

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        cursor = self.source.open(scope, mark or START)
        while chunk := await cursor.pull():
            if isinstance(chunk.items, Batches) and not getattr(chunk.items.inner, "plain", False):
                yield Chunk(chunk.items.inner, chunk.position)
                continue
            runs, error = await scope.work(_take_apart, chunk.items, nbytes=chunk.items.nbytes)
            for index, items in runs:
                if len(items):
                    yield Chunk(items, (chunk.mark, chunk.skip + index))
            if error is not None:
                raise error


def _collate_on_pool(elements: Sequence[Any]) -> Any:
    return collate(elements, partial(stack_leaves, allocate=arrays.empty))


def _take_apart(batches: Items) -> tuple[list[tuple[int, Items]], BatchError | None]:
    """Runs of elements, each with the index of the batch that it starts at."""
    runs: list[tuple[int, Items]] = []
    try:
        for index, batch in enumerate(batches.tolist()):
            size = batch_size(batch)
            if size >= COLUMN_ROWS and all(map(_is_column, nested.leaves(batch))):
                runs.append((index, Columns(batch, size)))
            elif runs and isinstance(last := runs[-1][1], Objects):
                last.values.extend(uncollate(batch))
            else:
                runs.append((index, Objects(list(uncollate(batch)))))
    except BatchError as error:
        return runs, error
    return runs, None


def _is_column(leaf: Any) -> bool:
    """Whether a slice of it has the type that stacking its rows would give."""
    return type(leaf) is np.ndarray and leaf.dtype.isnative and leaf.dtype.kind not in "SU"
