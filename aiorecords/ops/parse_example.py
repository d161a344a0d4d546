"""`parse_example` and `parse_sequence_example`: a decoder from formats/example, run on the engine's threads."""

from aiorecords.engine import Call, Position, Scope, Stage, Traits, operator
from aiorecords.formats.protocols import Decoder
from aiorecords.ops.execution.tasks import Runner, TaskResult, run_in_tasks
from aiorecords.ops.sharding.countable import Countable
from aiorecords.values.items import Items


@operator
class Parse(Countable):
    """Its name and version are its decoder's."""

    decoder: Decoder

    @property
    def name(self) -> str:
        return self.decoder.name

    @property
    def traits(self) -> Traits:
        advice = "Batch before you parse, ask only for the features that you use, or cache() after parsing."
        return Traits(advice=advice, forwards_gaps=True)

    def identity(self) -> Call:
        return self.decoder.identity()

    def stage(self, scope: Scope, position: Position) -> Stage:
        return run_in_tasks(scope, self.source, position, _DecoderRunner(self.decoder, scope.run.cpu.size))


class _DecoderRunner(Runner):
    is_adaptive = False
    is_sized_by_user = False

    def __init__(self, decoder: Decoder, width: int) -> None:
        self.width = width
        self._decoder = decoder

    async def run(self, scope: Scope, items: Items, ordinal: int) -> TaskResult:
        decoded, error = await scope.work(self._decoder.decode, items, nbytes=items.nbytes)
        return TaskResult(decoded, len(decoded), error)
