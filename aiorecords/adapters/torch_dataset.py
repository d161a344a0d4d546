"""A plan as a PyTorch IterableDataset: sharded by rank and then by loader worker, at one epoch for all."""

import os
import pkgutil
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from aiorecords.adapters.iteration import open_iterator
from aiorecords.adapters.torch_epochs import EpochCounter, LoaderWorker, RankEpochs, claim_epoch
from aiorecords.adapters.torch_tensors import Transfer, pinning, to_tensors
from aiorecords.arguments import check_int
from aiorecords.engine import Plan
from aiorecords.engine.budget import BASE_BYTES
from aiorecords.engine.checkpoint.epochs import auto_seeds
from aiorecords.engine.checkpoint.resume import resume
from aiorecords.engine.checkpoint.start import Start
from aiorecords.engine.iterator import DatasetIterator
from aiorecords.engine.stats import Stats
from aiorecords.engine.traits import Even
from aiorecords.errors import ArgumentError, CheckpointError, WorkerError
from aiorecords.ops.sharding.ranks_and_workers import has_equal_steps, rank_from_environment, rank_shard, worker_shard
from aiorecords.workers.pickling import Codec

_counters: weakref.WeakKeyDictionary[Plan, EpochCounter] = weakref.WeakKeyDictionary()
"""By plan, so that a loop which calls to_torch() again for every epoch still gets new ones."""

_IN_WORKERS = "With num_workers above 0 the iterators run in the workers. Use torchdata's StatefulDataLoader, and its "


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """What `Dataset.to_torch` returns. Each iteration over it, or over a DataLoader of it, is the next epoch."""

    def __init__(
        self,
        plan: Plan,
        *,
        partition: bool | None,
        even: Even | None,
        pin_memory: bool,
        device: Any,
        memory_bytes: int | None,
    ) -> None:
        self._plan = plan
        self._partition = partition
        self._even = even
        self._device = None if device is None else _checked_device(device)
        self._pins = pin_memory or (self._device is not None and self._device.type == "cuda")
        if self._pins and not torch.accelerator.is_available():
            warnings.warn("pin_memory=True does nothing here, since PyTorch finds no accelerator.", stacklevel=3)
            self._pins = False
        self._memory_bytes = memory_bytes
        self._counter = _counters.get(plan) or _counters.setdefault(plan, EpochCounter())
        self._inherited_rank: tuple[int, int] | None = None
        self._has_warned = False
        self._iterations_here = 0
        self._loaded: tuple[int, Start] | None = None
        """A state that waits for the next iteration, and the process that it was loaded in."""
        self._iteration: _Iteration | None = None
        self._rank_plan()  # So that its errors and its warning come now.

    def __iter__(self) -> Iterator[Any]:
        plan, worker = self._own_plan(), self._loader_worker()
        if worker and (self._pins or self._device is not None):
            raise ArgumentError(
                "A DataLoader's workers cannot pin tensors or move them to a device. Iterate this dataset without "
                "workers, or leave both out of to_torch() and pass pin_memory=True to the DataLoader."
            )
        loaded, self._loaded = self._loaded, None
        if loaded and loaded[0] != os.getpid():
            raise CheckpointError(_IN_WORKERS + "load_state_dict().")
        with self._epochs() as epochs:
            epochs["is_in_workers"] = worker is not None
            start = loaded[1] if loaded else _start(plan, claim_epoch(epochs, worker), epochs)
        memory_bytes = self._memory_bytes or (BASE_BYTES if worker else None)
        self._iteration = _Iteration(open_iterator(pinning(plan) if self._pins else plan, start, memory_bytes))
        if self._device is None:
            return self._iteration.tensors()
        return self._iteration.tensors_on(self._device, keeps_states=not plan.find(lambda traits: not traits.ordered))

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch, in workers too. It is needed only to skip epochs or to align ranks."""
        epoch = check_int("epoch", epoch, 0)
        if self._loaded and self._loaded[1].epoch == epoch:
            return  # A loop that sets every epoch keeps the position that it has loaded.
        self._loaded = self._iteration = None
        with self._epochs() as epochs:
            epochs["next_epoch"] = epoch

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iteration stands in this process, or before any, where the next one starts."""
        if self._loaded:
            return open_iterator(self._own_plan(), self._loaded[1]).state_dict()
        with self._epochs() as epochs:
            if epochs["is_in_workers"] and not get_worker_info():
                raise CheckpointError(_IN_WORKERS + "state_dict().")
        if self._iteration:
            return self._iteration.state_dict()
        plan = self._own_plan()
        return open_iterator(plan, _start(plan, epochs["next_epoch"], epochs)).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the one that `state` was taken from. Later ones follow on from it."""
        start = resume(self._own_plan(), state)
        self._loaded = os.getpid(), start
        with self._epochs() as epochs:
            epochs["next_epoch"], epochs["seeds"] = start.epoch + 1, list(start.seeds.values())

    def stats(self) -> Stats:
        """The `stats()` of the latest iteration in this process."""
        if self._iteration is None:
            raise WorkerError("No iteration has run in this process. For stats(), iterate without DataLoader workers.")
        return self._iteration.elements.stats()

    def __getstate__(self) -> dict[str, Any]:
        # Together, because the seeds of a loaded state are keyed by parts of the plan.
        pickled = Codec().dump_bytes((self._plan, self._loaded))
        return vars(self) | {"_plan": pickled, "_loaded": None, "_iteration": None, "_inherited_rank": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._plan, self._loaded = Codec().load(state["_plan"])

    def _rank(self) -> tuple[int, int]:
        """Asked anew for each iteration, since the process group may be made after the dataset."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if self._inherited_rank and get_worker_info():
            return self._inherited_rank
        rank, world_size = rank_from_environment() or (0, 1)
        return (rank, world_size) if 0 <= rank < world_size else (0, 1)

    def _rank_plan(self) -> Plan:
        rank, world_size = self._rank()
        plan = rank_shard(self._plan, rank, world_size, self._partition, self._even or False)
        may_warn = world_size > 1 and self._even is not False and not self._has_warned
        if may_warn and not has_equal_steps(plan):
            self._has_warned = True
            warnings.warn(
                f"The {world_size} ranks may get different numbers of batches, and a collective step such as DDP's "
                "backward pass would then hang. Pass even=True or even='pad' to to_torch(), or to your own "
                "partition() with no filter after it. If the loop copes, as under model.join(), pass even=False to "
                "to_torch().",
                stacklevel=4,
            )
        return plan

    def _own_plan(self) -> Plan:
        plan, info = self._rank_plan(), get_worker_info()
        return worker_shard(plan, info.id, info.num_workers) if info else plan

    def _epochs(self) -> AbstractContextManager[RankEpochs]:
        return self._counter.of_rank(str((self._rank(), self._partition)))

    def _loader_worker(self) -> LoaderWorker | None:
        if not (info := get_worker_info()):
            return None
        self._iterations_here += 1
        if self._inherited_rank:  # The dataset came here as a pickle, and not by a fork.
            ForkingPickler.reducer_override = _script_class_by_name  # type: ignore[method-assign]
        return LoaderWorker(info.id, [info.seed - info.id, info.num_workers, self._iterations_here])


class _Iteration:
    """The loop holds only a generator of this, so dropping that stops the reading while the state stays readable."""

    def __init__(self, elements: DatasetIterator[Any]) -> None:
        self.elements = elements
        self._state_before_lookahead: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return self._state_before_lookahead or self.elements.state_dict()

    def tensors(self) -> Iterator[Any]:
        with self.elements:
            yield from map(to_tensors, self.elements)

    def tensors_on(self, device: torch.device, *, keeps_states: bool) -> Iterator[Any]:
        """The copy of each element starts before the one before it is yielded."""
        transfer = Transfer(device)
        with self.elements:
            copies = map(transfer.start, map(to_tensors, self.elements))
            upcoming, failure = next(copies, None), None
            while current := upcoming:
                state = self.elements.state_dict() if keeps_states else None
                try:
                    upcoming = next(copies, None)
                except Exception as error:
                    upcoming, failure = None, error
                self._state_before_lookahead = state
                yield transfer.finish(current)
            if failure:
                raise failure
            self._state_before_lookahead = None


def _script_class_by_name(_pickler: object, value: object) -> Any:
    """How a spawned worker sends back the script's classes, which reached it by value.

    Plain pickle refuses such a copy, on a thread that only prints the error, and the loader then waits for ever.
    """
    if isinstance(value, type) and value.__module__ == "__main__" and "<" not in value.__qualname__:
        return pkgutil.resolve_name, (f"__main__:{value.__qualname__}",)
    return NotImplemented


def _start(plan: Plan, epoch: int, epochs: RankEpochs) -> Start:
    seeds = auto_seeds(plan)
    return Start(epoch, dict(zip(seeds, epochs["seeds"], strict=True)) if epochs["seeds"] else seeds)


def _checked_device(device: Any) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"device={device!r} is not a device: {error}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ArgumentError(f"device={str(device)!r} cannot be used, since PyTorch finds no CUDA device.")
    return device
