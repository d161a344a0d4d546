"""Which elements of each input a resumed `mix` needs."""

from collections.abc import Callable

import numpy as np

from aiorecords.engine import Scope
from aiorecords.engine.checkpoint.needed import Needed
from aiorecords.values.composite import Indices

BLOCK_ELEMENTS = 1 << 18


async def needed_of_inputs(
    scope: Scope, needed: Needed, count: int, choose: Callable[[int, int], Indices]
) -> list[Needed]:
    """For each of `count` inputs, if none ends. `choose(start, size)` gives the inputs of that run of elements."""
    if not needed.stop or not count:
        return [needed] * count
    taken, owners, indices = np.zeros(count, np.int64), [needed.indices[:0]], [needed.indices[:0]]

    def advance(start: int) -> None:
        choices = choose(start, min(BLOCK_ELEMENTS, needed.span - start))
        sizes, rows = np.bincount(choices, minlength=count), needed.rows(start, len(choices))
        if len(rows):
            places = np.empty(len(choices), np.int64)
            places[np.argsort(choices, kind="stable")] = np.arange(len(choices))
            owners.append(choices[rows])
            indices.append(places[rows] + (taken + sizes - np.cumsum(sizes))[choices[rows]])
        taken[:] += sizes

    def split() -> list[Indices]:
        owner = np.concatenate(owners)
        ends = np.cumsum(np.bincount(owner, minlength=count))
        return np.split(np.concatenate(indices)[np.argsort(owner, kind="stable")], ends[:-1])

    for start in range(0, needed.span, BLOCK_ELEMENTS):
        await scope.work(advance, start)
    stops = taken.tolist() if needed.span == needed.stop else [needed.stop] * count
    return list(map(Needed, await scope.work(split), stops))
