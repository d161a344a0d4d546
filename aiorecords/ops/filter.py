"""`filter`: a user's function decides which elements stay. ops/execution runs it."""

from aiorecords.engine import ShardSpec, operator
from aiorecords.ops.execution.elementwise import Elementwise


@operator
class Filter(Elementwise):
    name = "filter"
    is_filter = True

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even
