"""`shard`: every n-th element. Each rank reads the whole input, so all must see it in the same order."""

import numpy as np

from aiorecords.engine import Call, Chunk, Length, Scope, ShardSpec, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.seeds import SHARED_SEED
from aiorecords.engine.checkpoint.state import InputState
from aiorecords.errors import ArgumentError
from aiorecords.values.items import Chain, Items


@operator
class Shard(Unary, Stateful):
    name = "shard"
    state_type = InputState
    shard: ShardSpec

    def __post_init__(self) -> None:
        if self.shard.world_size > 1 and (unordered := self.source.find(lambda traits: not traits.ordered)):
            raise ArgumentError(
                f"Ranks would overlap, because the order of {unordered.describe()} differs from process to process. "
                "Split before it, or leave out ordered=False."
            )

    @property
    def traits(self) -> Traits:
        return Traits(shard=self.shard)

    def identity(self) -> Call:
        return Call.of(self.name, self.shard.world_size, self.shard.rank, even=self.shard.even)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        return self.shard.length_of(length) if isinstance(length, int) else length

    async def chunks(self, scope: Scope, state: InputState) -> Stage:
        position, ordinal = state
        rank, world_size, even = self.shard.rank, self.shard.world_size, self.shard.even
        settings = {"fixed_seed": SHARED_SEED} if world_size > 1 else {}
        cursor = self.source.open(scope, position, "", **settings)
        # With `even`, only whole rounds are assigned, so no rank learns too late that the last one is short.
        step = world_size if even else 1
        while (available := await cursor.fill(step)) >= step:
            count = available - available % step
            state = InputState(cursor.position, ordinal)
            runs, own = Chain(cursor.take_parts(count)), range((rank - ordinal) % world_size, count, world_size)
            ordinal += count
            if own:
                yield Chunk(await scope.work(_compacted, runs, own, nbytes=runs.nbytes), state)
        cursor.raise_error()
        if available and even == "pad":
            state = InputState(cursor.position, ordinal)
            yield Chunk(cursor.take(available).take(np.array([rank % available])), state)


def _compacted(items: Items, rows: range) -> Items:
    return items.take(np.arange(rows.start, rows.stop, rows.step)).compact()
