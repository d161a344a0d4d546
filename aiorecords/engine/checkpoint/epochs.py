"""Counting epochs. As in tf.data, the random operators hold the count, so datasets built on them share it."""

from collections.abc import Iterator

from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.start import Start
from aiorecords.engine.plan import Plan


def begin_epoch(plan: Plan, epoch: int | None = None) -> Start:
    """The start of `epoch`, by default the plan's next one."""
    if epoch is None:
        epoch = max((random.next_epochs.get(shard, 0) for random, shard in _random_states(plan)), default=0)
    return continue_after(plan, Start(epoch, auto_seeds(plan)))


def auto_seeds(plan: Plan) -> dict[RandomState, int]:
    """The seeds of the operators that were given none, in the order in which a checkpoint lists them."""
    return {random: random.auto_seed for random, _ in _random_states(plan) if random.seed is None}


def continue_after(plan: Plan, start: Start) -> Start:
    """Make later iterations of `plan` follow `start`, with its seeds. Returns `start`."""
    for random, shard in _random_states(plan):
        random.next_epochs[shard] = start.epoch + 1
        random.auto_seed = start.seeds.get(random, random.auto_seed)
    return start


def _random_states(plan: Plan, shard: str = "") -> Iterator[tuple[RandomState, str]]:
    """Each random state, last operator first, with the text of the shards that are taken after it."""
    traits = plan.traits
    shard += str(traits.shard or "")
    if traits.random:
        yield traits.random, shard
    for source in plan.inputs:
        yield from _random_states(source, shard)
