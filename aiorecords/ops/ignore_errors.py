"""`ignore_errors`. It only tells the operators upstream to skip, since each knows how to go on after its errors."""

from aiorecords.engine import Position, Scope, ShardSpec, Stage, Traits, Unary, operator
from aiorecords.engine.skipping import SkipCounter


@operator
class IgnoreErrors(Unary):
    name = "ignore_errors"
    traits = Traits(skips_errors=True)
    max_skips: int | None

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not shard.even

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.source.open(scope, position, on_skip=SkipCounter(scope, self.max_skips)).rest()
