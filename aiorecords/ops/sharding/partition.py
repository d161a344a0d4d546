"""`partition`: one rank's shard, pushed down as near to the source as the operators on the way allow."""

from dataclasses import replace

from aiorecords.engine import Call, Plan, Position, Scope, ShardSpec, Stage, Traits, operator
from aiorecords.ops.sharding.countable import Countable
from aiorecords.ops.sharding.shard import Shard
from aiorecords.ops.sharding.sharded_source import ShardedSource


def partition(plan: Plan, shard: ShardSpec) -> Plan:
    return Partition(_select_at_source(plan, shard) or _shard_early(plan, shard), shard)


def _select_at_source(plan: Plan, shard: ShardSpec, *, may_slice: bool = True) -> Plan | None:
    """`plan` with every source reading only its shard, if they all can and every operator commutes."""
    if isinstance(plan, ShardedSource) and plan.can_select(shard):
        return replace(plan, shards=(*plan.shards, shard))
    if may_slice and plan.traits.window and (sliced := _sliced_at_source(plan, shard, 0, None)):
        return _select_at_source(sliced, shard)
    if not plan.commutes_with(shard):
        return None
    may_slice &= not plan.traits.skips_errors  # `skip` and `take` do not count what fails, and an index does.
    inputs = tuple(filter(None, (_select_at_source(source, shard, may_slice=may_slice) for source in plan.inputs)))
    return plan.with_inputs(inputs) if len(inputs) == len(plan.inputs) else None


def _sliced_at_source(plan: Plan, shard: ShardSpec, start: int, stop: int | None) -> Plan | None:
    """The elements of `plan` from `start` to `stop`, with no `skip` or `take` left that would keep a shard out."""
    traits = plan.traits
    if isinstance(plan, ShardedSource):
        return plan.sliced(start, stop)
    if traits.window:
        skipped, end = traits.window
        ends = [at for at in (end, None if stop is None else skipped + stop) if at is not None]
        return _sliced_at_source(plan.inputs[0], shard, skipped + start, min(ends, default=None))
    is_one_to_one = traits.forwards_gaps and traits.ordered and not traits.random and plan.commutes_with(shard)
    source = _sliced_at_source(plan.inputs[0], shard, start, stop) if is_one_to_one else None
    return source and plan.with_inputs((source,))


def _shard_early(plan: Plan, shard: ShardSpec) -> Plan:
    """`plan` with a `Shard` as far upstream as possible, so that later functions see only this rank's elements."""
    if plan.commutes_with(shard) and not plan.traits.shard_after:
        return plan.with_inputs(tuple(_shard_early(source, shard) for source in plan.inputs))
    return Shard(plan, shard)


@operator
class Partition(Countable):
    """Stands where the user called `partition`. The elements are assigned somewhere upstream."""

    name = "partition"
    shard: ShardSpec

    @property
    def traits(self) -> Traits:
        return Traits(shard=self.shard)

    def identity(self) -> None:
        return None

    def describe(self) -> Call:
        return self.shard.call()

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.source.open(scope, position, needed=scope.needed).rest()


def sharded_by_rank(plan: Plan, world_size: int) -> set[bool | None]:
    """For each source, whether its elements are sharded by rank. None where a `shard` may have another purpose."""
    shard = plan.traits.shard
    if isinstance(plan, Partition) or (shard and shard.world_size == world_size):
        return {True}
    answers = {answer for source in plan.inputs for answer in sharded_by_rank(source, world_size)} or {False}
    return {None} if shard and answers != {True} else answers
