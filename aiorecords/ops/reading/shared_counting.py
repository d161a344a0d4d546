"""Counting each file once among all the processes that share a cache folder.

The files are divided into parts, each with an entry of its own. A process counts the parts that nobody has claimed,
and then waits for the rest. So a job that is killed loses only the parts that it was counting.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from aiorecords.engine import Scope
from aiorecords.ops.reading.counts import Counts, CountsClaim, counts_path, load_counts
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import cancel_all, in_thread, map_ordered

PART_FILES = 128
MAX_PARTS = 256
PARTS_AT_ONCE = 2
"""One starts while the other ends. More would leave less for other nodes to take."""
TOUCH_SECONDS = 2.0
STALL_SECONDS = 30.0
"""A claim that is not touched for this long is ignored. Its process may be suspended."""
MAX_PAUSE_SECONDS = 0.25

Counter = Callable[[Sequence[FileInfo]], Awaitable[Counts]]

_unsaved: dict[Path, Counts] = {}
"""Entries that could not be written, so that at least this process counts only once."""


@dataclass(eq=False)
class _Part:
    files: Sequence[FileInfo]
    path: Path
    counts: Counts | None = None
    is_fresh: bool = False
    """Whether it was missing at first."""
    is_taken: bool = False
    """By a task of this process."""
    touched: int | None = None
    deadline: float = math.inf

    def load(self) -> bool:
        counts = load_counts(self.path) or _unsaved.get(self.path)
        self.counts = counts if counts and len(counts) == len(self.files) else None
        return self.counts is not None

    def take(self, claim: CountsClaim) -> bool:
        """Whether to count it now. If another has done so, that loads it."""
        is_ours = claim.acquire()
        if self.load():
            return False
        if not is_ours and (touched := claim.last_touched()) != self.touched:
            self.touched, self.deadline = touched, time.monotonic() + STALL_SECONDS
        return is_ours or time.monotonic() > self.deadline


async def shared_counts(
    scope: Scope,
    cache_dir: str | None,
    reading: str,
    files: Sequence[FileInfo],
    count: Counter,
    *,
    part_bytes: float = math.inf,
    announce: Callable[[], None] = lambda: None,
) -> Counts:
    """What `count(files)` gives. `announce` is called first, unless all of it is remembered."""
    parts = await scope.work(_load_parts, cache_dir, reading, files, part_bytes)
    if not parts or any(part.is_fresh for part in parts):
        announce()
    if not parts:
        return await count(files)
    await map_ordered(lambda _: _count_parts(scope, parts, count), range(PARTS_AT_ONCE))
    counts = [found for part in parts for found in part.counts or ()]
    # A file may have been given an index since.
    was_remembered = [not part.is_fresh for part in parts for _ in part.files]
    if unknown := [row for row, found in enumerate(counts) if found is None and was_remembered[row]]:
        for row, found in zip(unknown, await count([files[row] for row in unknown]), strict=True):
            counts[row] = found
    return counts


def _load_parts(cache_dir: str | None, reading: str, files: Sequence[FileInfo], part_bytes: float) -> list[_Part]:
    """There are none where a store gives no versions, since a changed file could then pass for the same."""
    files = list(files)
    if not all(info.tells_changes for info in files):
        return []
    whole = _Part(files, counts_path(cache_dir, reading, files))
    if whole.load():
        return [whole]
    costs = np.array([max(1 / PART_FILES, (info.size or 0) / part_bytes) for info in files])
    numbers = (np.cumsum(costs) - costs) // math.ceil(costs.sum() / MAX_PARTS)
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(files)]
    parts = [_Part(some := files[start:stop], counts_path(cache_dir, reading, some)) for start, stop in pairwise(edges)]
    for part in parts:
        part.is_fresh = not part.load()
    return parts


async def _count_parts(scope: Scope, parts: list[_Part], count: Counter) -> None:
    pause = 0.002
    while any(part.counts is None and not part.is_taken for part in parts):
        for part in parts:
            if part.counts is None and not part.is_taken:
                await _try_part(scope, part, count)
        if any(part.counts is None and not part.is_taken for part in parts):
            await asyncio.sleep(pause := min(MAX_PAUSE_SECONDS, 2 * pause))


async def _try_part(scope: Scope, part: _Part, count: Counter) -> None:
    claim, pool = CountsClaim(part.path), scope.run.cpu

    async def keep_touching() -> None:
        while True:
            await asyncio.sleep(TOUCH_SECONDS)
            await in_thread(pool, claim.touch)

    part.is_taken, touching = True, asyncio.create_task(keep_touching())
    try:
        if await in_thread(pool, part.take, claim):
            part.counts = await count(part.files)
            if not await in_thread(pool, claim.save, part.counts):
                _unsaved[part.path] = part.counts
    finally:
        part.is_taken = False
        try:
            await cancel_all([touching])
        finally:
            claim.release()
