"""How many elements one rank gets in each repetition of a globally shuffled pipeline."""

import math

from aiorecords.engine import Plan, ShardSpec
from aiorecords.engine.checkpoint.seeds import input_epoch
from aiorecords.engine.checkpoint.start import Consumed, Start
from aiorecords.engine.checkpoint.state import require
from aiorecords.errors import CheckpointError
from aiorecords.ops.sharding.records import SHUFFLE_NAME, remaining


def cannot_reshard(reason: str) -> CheckpointError:
    return CheckpointError(
        f"The state is from another rank or number of ranks, and cannot be carried over exactly, because {reason}. "
        "Resume each rank from its own state, or start a new epoch with iterator(epoch=...)."
    )


class EpochLengths:
    """Counts are of the repeat's input, since the last change of ranks. Without a repeat there is one repetition."""

    def __init__(self, pipeline: Plan, start: Start, total: int, shard: ShardSpec) -> None:
        self._epoch = start.epoch
        self._total = total
        self._shard = shard
        self._history = start.resharded["cuts"] if start.resharded else {}
        self.first = start.resharded["turn"] if start.resharded else 0
        self.first_untouched = self.first + len(self._history)
        """The first repetition of which earlier ranks consumed nothing."""
        repeat = pipeline.find(lambda traits: traits.repeats is not None)
        self._repeats = (repeat.traits.repeats or math.inf) if repeat else 1
        require(self.first < self._repeats, SHUFFLE_NAME)
        self._batchings = [batching for plan in (repeat or pipeline).walk() if (batching := plan.traits.batching)]
        all_batchings = [batching for plan in pipeline.walk() if (batching := plan.traits.batching)]
        self.per_step = math.prod(batching.size or 1 for batching in all_batchings[len(self._batchings) :])
        """How many of the repeat's elements make one of the pipeline's."""

    def count_before(self, repetition: int) -> int:
        partial_ones = sum(map(self._length, range(self.first, min(repetition, self.first_untouched))))
        return partial_ones + max(0, repetition - self.first_untouched) * self._length(self.first_untouched)

    def locate(self, count: int) -> tuple[int, int]:
        """The repetition that the rank is in after `count` elements, and how many it has had of that one."""
        repetition, last = self.first, self._repeats - 1
        while repetition < min(self.first_untouched, last) and count >= (length := self._length(repetition)):
            count, repetition = count - length, repetition + 1
        if repetition < self.first_untouched or repetition == last or not count:
            return repetition, count
        if not (length := self._length(repetition)):
            raise cannot_reshard("some ranks get no element in an epoch")
        whole = int(min(count // length, last - repetition))
        return repetition + whole, count - whole * length

    def records(self, repetition: int, count: int | None) -> int:
        """The records in the rank's first `count` elements of a repetition, or in all. Padding does not count."""
        lengths = self._lengths(repetition)
        count = lengths[-1] if count is None else min(count, lengths[-1])
        for batching, length in zip(reversed(self._batchings), reversed(lengths[:-1]), strict=True):
            count = min(count * (batching.size or 1), length)
        return min(count, self._shard._replace(even=False).length_of(self.remaining(repetition)))

    def remaining(self, repetition: int) -> int:
        """The records of a repetition that earlier ranks have left, for all the present ones together."""
        return remaining(self._total, self.history(repetition))

    def history(self, repetition: int) -> list[Consumed]:
        return self._history.get(self.epoch_key(repetition), [])

    def epoch_key(self, repetition: int) -> str:
        return str(input_epoch(self._epoch, self._repeats, repetition))

    def _lengths(self, repetition: int) -> list[int]:
        """The rank's records in a repetition, followed by its elements after each batch."""
        lengths = [self._shard.length_of(self.remaining(repetition))]
        for batching in self._batchings:
            lengths.append(batching.length_of(lengths[-1]))
        return lengths

    def _length(self, repetition: int) -> int:
        return self._lengths(repetition)[-1]
