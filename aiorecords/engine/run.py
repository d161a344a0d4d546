"""What all the stages of one pass share."""

import asyncio
from dataclasses import dataclass, field
from typing import TypedDict

from aiorecords.engine.budget import Budget
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.metrics import Meters
from aiorecords.engine.user_loop import UserLoop
from aiorecords.runtime.cores import usable_cores
from aiorecords.runtime.threads import ThreadPool


class Resized(TypedDict):
    """What a pass took over from another number of ranks. See ops/sharding/resharding.py."""

    seed: int
    turn: int
    """The first turn of the repeat that they had not all finished."""
    cuts: dict[str, list[list[list[int]]]]
    """By epoch, what each earlier set of ranks consumed of it."""


@dataclass(eq=False)
class Run:
    budget: Budget
    seeds: dict[Draws, int]
    """The seed of each operator that was given none."""
    breaks: dict[str, list[int]] = field(default_factory=dict)
    """See engine/checkpoint/flushes.py."""
    check_files: bool = True
    resized: Resized | None = None
    blocked_loop: asyncio.AbstractEventLoop | None = None
    """The caller's event loop, while a plain `next()` on it waits for this pass."""
    meters: Meters = field(default_factory=Meters)
    user_loop: UserLoop = field(default_factory=UserLoop)
    cpu: ThreadPool = field(default_factory=lambda: ThreadPool(max(2, usable_cores()), "cpu"))
    """For our own blocking work. A user's function never runs here, so it cannot hold up reading."""
    pools: list[ThreadPool] = field(default_factory=list)
    """Pools of single stages, whose threads may still be ending."""

    def join_threads(self) -> None:
        self.user_loop.close()
        for pool in [self.cpu, *self.pools]:
            pool.shutdown(cancel_futures=True)
