"""`parse_example` and `parse_sequence_example`: a decoder from formats/example, run on the engine's threads."""

from bisect import bisect_right

from aiorecords.engine import Call, Plan, Position, Scope, Stage, Traits, operator
from aiorecords.formats.protocols import Decoder
from aiorecords.formats.records import Records
from aiorecords.ops.execution.sizing import Runner, Task, TaskResult
from aiorecords.ops.execution.sparse_tasks import run_on_needed
from aiorecords.ops.sharding.countable import Countable
from aiorecords.values.items import Batches, Chain, Columns, Items, Outcome, measured

MAX_LISTED_BATCHES = 256
"""Slicing out this many batches in advance costs less than another thread hop when they are delivered."""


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
        parser = self.decoder.dense_parser() if _is_batched_reader(self.source) else None
        runner = _DecoderRunner(self.decoder, scope.run.cpu.size, parses_early=parser is not None)
        return run_on_needed(scope, self.source, position, runner, parser=parser)


def _is_batched_reader(plan: Plan) -> bool:
    """Whether `plan` gives batches of a reader's records, and nothing on the way looks at them."""
    traits = [operator.traits for operator in plan.walk()]
    return all(each.forwards_parser for each in traits) and sum(bool(each.batching) for each in traits) == 1


class _DecoderRunner(Runner):
    is_adaptive = False

    def __init__(self, decoder: Decoder, width: int, *, parses_early: bool) -> None:
        self.width = width
        self._decoder = decoder
        self._parses_early = parses_early

    def is_done(self, items: Items) -> bool:
        return self._parses_early and isinstance(items, Batches) and Chain([items.rows]).holds_only(Columns)

    async def run(self, scope: Scope, items: Items, task: Task) -> TaskResult:
        decoded, error = await scope.work(self._decode, items, nbytes=items.nbytes)
        return TaskResult(decoded, len(decoded), error)

    def _decode(self, items: Items) -> Outcome:
        decoded, error = self._decode_rest(items) if self._parses_early else self._decoder.decode(items)
        if isinstance(decoded, Batches) and len(decoded) <= MAX_LISTED_BATCHES:
            decoded.tolist()
        return Outcome(measured(decoded), error)

    def _decode_rest(self, batches: Items) -> Outcome:
        """Parse the records that the reader did not. The batches end before the first that has a bad one."""
        assert isinstance(batches, Batches)
        parts, error = [], None
        for part in Chain([batches.rows]).parts():
            if isinstance(part, Records):
                part, error = self._decoder.decode(part)
            parts.append(part)
            if error is not None:
                break
        rows = Chain(parts)
        splits = batches.splits[: bisect_right(batches.splits.tolist(), len(rows))]
        return Outcome(Batches(rows.slice(0, int(splits[-1])), splits), error)
