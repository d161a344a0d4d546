"""Sources that can read one rank's shard without reading the others."""

import math
from dataclasses import field

from aiorecords.engine import Plan, Scope, ShardSpec, operator
from aiorecords.engine.checkpoint.random_state import RandomState
from aiorecords.engine.checkpoint.seeds import effective_seed


@operator
class ShardedSource(Plan):
    shards: tuple[ShardSpec, ...] = field(default=(), kw_only=True)
    """Each is taken from the one before, as a loader worker's is from its rank's."""

    def can_select(self, shard: ShardSpec) -> bool:
        """Whether this source, with `shard` added to `shards`, gives exactly that shard of its elements."""
        return False

    def sliced(self, start: int, stop: int | None) -> Plan | None:
        """A source of the elements from `start` to `stop`, if it can find them without reading the others."""
        return None

    @property
    def last_shard(self) -> ShardSpec | None:
        return self.shards[-1] if self.shards else None

    def shared_seed(self, scope: Scope, random: RandomState) -> int:
        """A seed on which all the ranks agree."""
        return effective_seed(scope, random, math.prod(shard.world_size for shard in self.shards))
