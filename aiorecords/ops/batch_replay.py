"""Batching during a resume: the input is asked only for the rows of the batches that are needed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aiorecords.engine import Chunk, Scope, Stage
from aiorecords.engine.checkpoint.buffered_input import BufferedInput, flushes_after
from aiorecords.engine.checkpoint.needed import ALL, MAX_SPAN, Needed
from aiorecords.engine.checkpoint.state import InputState
from aiorecords.engine.traits import Batching
from aiorecords.values.composite import Indices
from aiorecords.values.items import Batches, Items, Objects
from aiorecords.values.sparse import pick_from, spread


def needed_rows(scope: Scope, state: InputState, size: int) -> Needed:
    """What to ask of the input. A flush would shift the batches, and a reader that parses has no map to spare."""
    needed = scope.needed
    if scope.settings.parser or needed.span * size > MAX_SPAN or flushes_after(scope, "batch", state.ordinal):
        return ALL
    return Needed(_rows_of(needed.indices, size), needed.stop * size)


async def replayed_batches(
    scope: Scope, source: BufferedInput, batching: Batching, stack: Callable[[Sequence[Any]], Any], is_loose: bool
) -> Stage:
    """The batches of all the input that may have holes."""
    size, needed = batching.size, scope.needed
    assert size

    def make(parts: list[Items], rows: Indices) -> Items:
        items = pick_from(parts, rows)
        if items.layout() and not batching.is_padded and not is_loose:
            return Batches(items, np.append(np.arange(0, len(rows), size), len(rows)))
        elements = items.tolist()
        return Objects([stack(elements[start : start + size]) for start in range(0, len(rows), size)])

    while source.needed.stop and needed.stop:
        if (available := await source.cursor.fill(size)) < size:
            source.cursor.raise_error()  # An earlier run got further, so a flush here would repeat elements.
        count = available - available % size or (0 if batching.drop_remainder else available)
        if not (count := int(min(count, needed.stop * size))):
            return
        state, total = InputState(source.cursor.position, source.ordinal), -(-count // size)
        chosen, needed, parts = needed.rows(0, total), needed.after(total), source.take_parts(count)
        rows = _rows_of(chosen, min(size, count))
        batches = await scope.work(make, parts, rows, nbytes=sum(part.nbytes for part in parts))
        yield Chunk(spread(batches, chosen, total), state)


def _rows_of(batches: Indices, size: int) -> Indices:
    return (batches[:, None] * size + np.arange(size)).ravel() if len(batches) else batches
