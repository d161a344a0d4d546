"""Dividing a plan among the ranks of a training job: exactly once, and never unevenly without a word."""

from typing import Literal

from aiorecords.engine.plan import Part, Plan
from aiorecords.errors import ArgumentError
from aiorecords.ops.from_arrays import Range
from aiorecords.ops.repeat import Repeat, is_endless
from aiorecords.ops.sharding.partition import Partition, partitioned

Even = bool | Literal["pad"]


def rank_share(plan: Plan, rank: int, world_size: int, partition: bool | None, even: Even) -> Plan:
    """What `rank` reads. With `partition=None`, a plan that is split already stays as it is."""
    if partition is False and even:
        raise ArgumentError("even= has nothing to even out with partition=False. Pass it to partition() instead.")
    if partition is None:
        partition = world_size > 1 and not _is_split(plan, world_size)
        if world_size > 1 and not partition and even and not has_equal_steps(plan):
            raise ArgumentError("This dataset is split already, so pass even= to its partition() instead.")
    if not partition or world_size == 1:
        return plan
    return partitioned(plan, Part(rank, world_size, even, regroups=True))


def has_equal_steps(plan: Plan) -> bool:
    """Whether every rank is sure to get as many elements as the others."""
    if not any(operator.part for operator in plan.walk()):
        return True
    least, most = (_with_parts_of(plan, size).length(may_read=False) for size in (1, 1 << 40))
    return least is not None and least == most


def _with_parts_of(plan: Plan, size: int) -> Plan:
    """`plan` with `size` elements in each uneven part. Whatever is the same on all ranks gets some fixed length."""
    if is_endless(plan):
        return Repeat(Range(range(1)), None)
    if plan.part:
        return Range(range(1 << 20 if plan.part.even else size))
    if not any(operator.part for operator in plan.walk()):
        return Range(range(1 << 20))
    return plan.with_inputs(tuple(_with_parts_of(source, size) for source in plan.inputs))


def _is_split(plan: Plan, world_size: int) -> bool:
    verdicts = _verdicts(plan, world_size)
    if verdicts not in ({True}, {False}):
        raise ArgumentError(
            f"It is not clear whether this dataset is already divided among the {world_size} ranks: it has a shard() "
            "of another number, or a partition() of only some inputs. Pass partition=False if each rank has its own "
            "data, or partition=True to divide it."
        )
    return True in verdicts


def _verdicts(plan: Plan, world_size: int) -> set[bool | None]:
    """For each source, whether a split by rank lies on the way to it. None where a split may have another purpose."""
    if isinstance(plan, Partition) or (plan.part and plan.part.world_size == world_size):
        return {True}
    verdicts = {verdict for source in plan.inputs for verdict in _verdicts(source, world_size)} or {False}
    return {None} if plan.part and verdicts != {True} else verdicts
