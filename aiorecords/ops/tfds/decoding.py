"""Decoding TFDS records on the engine's threads."""

from time import perf_counter

from aiorecords import hashing
from aiorecords.engine import Call, Position, Scope, ShardSpec, Stage, Traits, operator
from aiorecords.engine.skipping import SkipCounter
from aiorecords.formats.records import Records
from aiorecords.formats.tfds.decode import TfdsDecoder
from aiorecords.ops.execution.sizing import Runner, Task, TaskResult
from aiorecords.ops.execution.sparse_tasks import run_on_needed
from aiorecords.ops.sharding.countable import Countable
from aiorecords.values.items import Items, measured


@operator
class DecodeTfds(Countable):
    name = "decode_tfds"
    decoder: TfdsDecoder
    skips_corrupt: bool
    max_skips: int | None

    @property
    def traits(self) -> Traits:
        advice = "Pass decode_images=False and decode them after shuffling, or cache() the elements."
        return Traits(advice=advice, forwards_gaps=not self.skips_corrupt)

    def identity(self) -> Call:
        structure, leaves = self.decoder.tree
        stored = [(leaf.lengths, leaf.dtype, leaf.shape, leaf.encoding, leaf.is_optional) for leaf in leaves]
        return self.describe().with_options(features=f"{hashing.digest(structure, stored):016x}")

    def describe(self) -> Call:
        return Call(self.name, () if self.decoder.decodes_images else ("decode_images=False",))

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not (shard.even and self.skips_corrupt)

    def stage(self, scope: Scope, position: Position) -> Stage:
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_corrupt else None
        if on_skip and isinstance(position.state, list) and len(position.state) != len(Position._fields):
            # It is the reader's own state, so it was taken before skipping was turned on.
            position = Position(position)
        runner = scope.owner.memoize(self, lambda _: _TfdsRunner(self.decoder, scope.run.cpu.size))
        return run_on_needed(scope, self.source, position, runner, on_skip=on_skip)


class _TfdsRunner(Runner):
    def __init__(self, decoder: TfdsDecoder, width: int) -> None:
        self.width = width
        self.is_adaptive = not decoder.is_dense  # Images take long, and many times the memory of their records.
        self._decoder = decoder

    async def run(self, scope: Scope, items: Items, task: Task) -> TaskResult:
        return await scope.work(self._decode, items, task.limits.nbytes)

    def _decode(self, items: Items, max_bytes: float) -> TaskResult:
        started = perf_counter()
        records = items if isinstance(items, Records) else Records.of(items.tolist())
        decoded, error = self._decoder.decode(records, max_bytes)
        return TaskResult(measured(decoded), len(decoded), error, perf_counter() - started)
