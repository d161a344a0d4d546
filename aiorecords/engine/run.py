"""What all the stages of one iteration share."""

import asyncio
from dataclasses import dataclass, field

from aiorecords.engine.budget import Budget
from aiorecords.engine.checkpoint.start import Start
from aiorecords.engine.metrics import Metrics
from aiorecords.engine.user_loop import UserLoop
from aiorecords.runtime.cores import usable_cores
from aiorecords.runtime.threads import ThreadPool


@dataclass(eq=False)
class Run:
    budget: Budget = field(default_factory=Budget)
    start: Start = field(default_factory=lambda: Start(0, {}))
    check_files: bool = True
    blocked_loop: asyncio.AbstractEventLoop | None = None
    """The caller's event loop, while a plain `next()` on it waits for this iteration."""
    metrics: Metrics = field(default_factory=Metrics)
    user_loop: UserLoop = field(default_factory=UserLoop)
    cpu: ThreadPool = field(default_factory=lambda: ThreadPool(max(2, usable_cores()), "cpu"))
    """For our own blocking work. A user's function never runs here, so it cannot hold up reading."""
    pools: list[ThreadPool] = field(default_factory=list)
    """Pools of single stages, whose threads may still be ending."""
    max_chunk_elements: int | None = field(default=None, init=False)
    """Set by `testing.check_pipeline`: every stage's output is sliced into chunks of at most this many."""

    def __post_init__(self) -> None:
        self.flushes = self.start.flushes
        """The checkpoint's flushes, and any since."""

    def join_threads(self) -> None:
        self.user_loop.close()
        for pool in [self.cpu, *self.pools]:
            pool.shutdown(cancel_futures=True)
