"""`filter`: a user's function decides which elements stay. ops/execution runs it."""

from aiorecords.engine import ShardSpec, operator
from aiorecords.ops.execution.apply import Apply


@operator
class Filter(Apply):
    name = "filter"
    is_filter = True

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even
