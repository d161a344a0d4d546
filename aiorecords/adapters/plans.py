"""What adapters need to know about a plan, and how they iterate one."""

from collections.abc import Iterator
from typing import Any

from aiorecords.engine.budget import DEFAULT_BYTES
from aiorecords.engine.checkpoint import format as states
from aiorecords.engine.iterator import DatasetIterator
from aiorecords.engine.plan import Part, Plan
from aiorecords.ops.batch import Batch, Unbatch
from aiorecords.ops.group_by_window import Groups
from aiorecords.ops.sharding.partition import partitioned


def open_pass(plan: Plan, start: states.Start, memory_bytes: int = DEFAULT_BYTES) -> DatasetIterator[Any]:
    return DatasetIterator(plan, start, memory_bytes=memory_bytes, check_files=True)


def next_epoch(plan: Plan) -> Iterator[Any]:
    """A pass that takes its epoch at its first element, since frameworks also make iterators that they never use."""
    with open_pass(plan, states.begin(plan, None)) as elements:
        yield from elements


def worker_share(plan: Plan, number: int, count: int) -> Plan:
    """The part of `plan` for one of `count` processes that feed one loop. Each forms batches of its own."""
    return plan if count == 1 else partitioned(plan, Part(number, count, regroups=True))


def batching(plan: Plan) -> Batch | Groups | None:
    """The operator whose batches are the elements of `plan`, as far as operators tell: a function may undo them."""
    if isinstance(plan, Batch | Groups):
        return plan
    return None if isinstance(plan, Unbatch) else next(filter(None, map(batching, plan.inputs)), None)
