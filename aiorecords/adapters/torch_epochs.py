"""An epoch counter that a process shares with the loader workers that it starts.

Workers get a copy of a dataset, so a count in the copy would start again with every fresh worker, and a count in the
parent would never reach a persistent one. This one lives in a nameless temporary file. Nothing tells the parent that
an epoch begins, so the workers decide: the first to arrive opens a *round* with the next epoch, and the others join.
"""

import contextlib
import fcntl
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from multiprocessing import context, reduction
from typing import Any, NamedTuple, TypedDict

ROUNDS_KEPT = 16
"""How many loaders over one dataset may be starting at the same moment."""


class LoaderWorker(NamedTuple):
    number: int
    loader: list[int]
    """Identifies the loader's iteration: its base seed, worker count and number. It may recur later."""


class _Round(TypedDict):
    loader: list[int]
    epoch: int
    joined: list[int]


class RankEpochs(TypedDict):
    next_epoch: int
    seeds: list[int] | None
    """The seeds of the last state that was loaded."""
    is_in_workers: bool
    rounds: list[_Round]


class EpochCounter:
    """Counts for each rank apart, since ranks that were forked or spawned from one process share the file too."""

    def __init__(self, inherited: Any = None, content: bytes = b"{}") -> None:
        if inherited is None:
            with tempfile.TemporaryFile(prefix="aiorecords-") as file:
                self._descriptor = os.dup(file.fileno())
            self._write(content)
        else:
            self._descriptor = inherited.detach()
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen():
            return EpochCounter, (reduction.DupFd(self._descriptor),)
        with self._locked():
            return EpochCounter, (None, self._read())

    @contextlib.contextmanager
    def of_rank(self, rank: str) -> Iterator[RankEpochs]:
        """The counts of `rank`, which no other process can touch until the changes to them are stored."""
        with self._locked():
            by_rank = json.loads(self._read())
            yield by_rank.setdefault(rank, RankEpochs(next_epoch=0, seeds=None, is_in_workers=False, rounds=[]))
            self._write(json.dumps(by_rank).encode())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        # Not flock, whose lock would be shared by all who inherited the descriptor.
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def _read(self) -> bytes:
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def _write(self, content: bytes) -> None:
        # Padded instead of truncated: one call, so a worker that is killed here leaves it whole.
        os.pwrite(self._descriptor, content.ljust(os.fstat(self._descriptor).st_size), 0)


def claim_epoch(epochs: RankEpochs, worker: LoaderWorker | None) -> int:
    """The epoch of an iteration that begins now, in `worker` or else in the parent itself."""
    epochs["is_in_workers"] = worker is not None
    epoch = epochs["next_epoch"]
    if worker:
        latest = next((entry for entry in epochs["rounds"] if entry["loader"] == worker.loader), None)
        if latest and worker.number not in latest["joined"]:
            latest["joined"].append(worker.number)
            return latest["epoch"]
        opened = _Round(loader=worker.loader, epoch=epoch, joined=[worker.number])
        epochs["rounds"] = [opened, *epochs["rounds"][: ROUNDS_KEPT - 1]]
    epochs["next_epoch"] = epoch + 1
    return epoch
