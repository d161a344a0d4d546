"""The pools of `persistent_workers=True`, which pass from one iteration of a dataset to the next."""

import asyncio
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from aiorecords.workers.pool import ProcessPool
from aiorecords.workers.worker import WorkerSetup

_HANDOVER_SECONDS = 0.25
_POLL_SECONDS = 0.002


class PersistentPools:
    """Lends each pool to one iteration at a time, and closes them all when it is collected or the interpreter exits.

    Pools are kept by process id, so a fork never touches its parent's. Iterations run on different threads, but a
    finalizer or a fork could find a lock held, so each change is one atomic operation on a list or dict.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[int, Hashable], list[ProcessPool]] = {}
        self._lent: dict[ProcessPool, tuple[int, Hashable]] = {}
        self._setups: dict[tuple[int, Hashable], WorkerSetup] = {}
        self._finalizer = weakref.finalize(self, _close_idle, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return PersistentPools, ()

    async def acquire(self, key: Hashable, make: Callable[[], ProcessPool]) -> ProcessPool:
        """An idle pool that was made for `key`, or else a new one."""
        owned_key = os.getpid(), key
        idle = self._idle.setdefault(owned_key, [])
        # An iterator that is dropped on an event loop closes in the background, and may be about to release its pool.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while owned_key in self._lent.copy().values() and not idle and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        try:
            pool = idle.pop()
        except IndexError:
            pool = make()
            # Any idle pool may serve an iteration, so all must hold the same copy of the functions.
            pool.setup = self._setups.setdefault(owned_key, pool.setup)
        self._lent[pool] = owned_key
        pool.resume()
        return pool

    async def release(self, pool: ProcessPool) -> None:
        """Keep `pool` for a later iteration, unless it has failed."""
        is_kept = self._finalizer.alive and pool.suspend()
        if is_kept:
            self._idle[self._lent[pool]].append(pool)
        owned_key = self._lent.pop(pool)
        if not is_kept:
            if not self._idle[owned_key] and owned_key not in self._lent.copy().values():
                self._setups.pop(owned_key, None)
            await pool.aclose()


def _close_idle(idle: dict[tuple[int, Hashable], list[ProcessPool]]) -> None:
    pools = [pool for (pid, _), pools in idle.copy().items() if pid == os.getpid() for pool in pools]

    def close() -> None:
        for pool in pools:
            pool.close_suspended()

    # The collector may run this on an event loop, which must not block, or on a thread that closing waits for.
    if pools and (asyncio._get_running_loop() or threading.current_thread().name.startswith("aiorecords-")):
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and the workers die with it.
            threading.Thread(target=close, name="aiorecords-closer", daemon=True).start()
    else:
        close()
