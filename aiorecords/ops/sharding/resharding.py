"""Going on from the state of one rank, on any rank of any number of ranks.

Between a global shuffle and the loop there may be only operators whose counts follow from their input's. A position
then tells how many steps its rank has made. All ranks have made as many, which tells how many records each has had of
each epoch. Ranks whose epochs differ in length may be in different ones.

The marks of `Batch`, `Repeat` and `Seeded` are taken apart and put together here.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from aiorecords.engine.checkpoint.format import MAX_RANKS
from aiorecords.engine.checkpoint.validation import check_counts
from aiorecords.engine.chunk import START, Position
from aiorecords.engine.plan import Part, Plan, Unary
from aiorecords.engine.run import Resized
from aiorecords.errors import CheckpointError
from aiorecords.ops.batch import Batch
from aiorecords.ops.enumerate import Seeded
from aiorecords.ops.ignore_errors import Prefetch
from aiorecords.ops.map import Decode, Map
from aiorecords.ops.progress import Progress
from aiorecords.ops.repeat import Repeat
from aiorecords.ops.sharding.partition import Partition
from aiorecords.ops.sharding.records import Cut, remaining


class Anchor(NamedTuple):
    """What every mark of a global shuffle holds, besides a place in the hand."""

    fingerprint: Any
    total: int
    seed: int
    parts: Any


def refusal(reason: str) -> CheckpointError:
    return CheckpointError(
        f"The state is from another rank or number of ranks, and cannot be carried over exactly, because {reason}. "
        "Resume each rank from its own state, or start a new pass with iterator(epoch=...)."
    )


def take_over(
    pipeline: Plan, parts: tuple[Part, ...], epoch: int, position: Position, resized: Resized | None
) -> tuple[Position, Resized | None]:
    """Where `parts` begin in `pipeline`, if all of the ranks before had made as many steps as that of `position`."""
    _check_countable(pipeline)
    new = _only(parts)
    if position[0] is None:
        return START, None
    anchor = _anchor_of(pipeline, position)
    old = _only(tuple(Part(*fields) for fields in anchor.parts))
    course = _Course(pipeline, epoch, anchor.total, resized)
    steps = course.steps(pipeline, position, old)
    check_counts("another rank", anchor.total, old.world_size, steps)
    if (old.world_size, old.even) != (new.world_size, new.even):
        if old.world_size > MAX_RANKS:
            raise refusal(f"it was taken on more than {MAX_RANKS} ranks")
        resized = course.after(steps, old, anchor.seed)
        course, steps = _Course(pipeline, epoch, anchor.total, resized), 0
    return course.locate(pipeline, steps, new, anchor._replace(parts=parts)), resized


def _check_countable(pipeline: Plan) -> None:
    _, *operators = pipeline.walk()
    for plan in operators:
        is_countable = isinstance(plan, Batch | Decode | Partition | Prefetch | Progress | Repeat | Seeded)
        if not is_countable and not (isinstance(plan, Map) and not plan.step.is_filter):
            raise refusal(f"{plan.describe()} hides which records the other ranks have had")
    if sum(isinstance(plan, Repeat) for plan in operators) > 1:
        raise refusal("the pipeline has more than one repeat()")


def _only(parts: tuple[Part, ...]) -> Part:
    if len(parts) > 1 or any(part.regroups for part in parts):
        raise refusal("the data is split more than once, or among a loader's workers")
    return parts[0] if parts else Part(0, 1)


def _anchor_of(plan: Plan, position: Position) -> Anchor:
    mark = position[0]
    while isinstance(plan, Unary):
        if isinstance(plan, Batch):
            mark = mark[0][0]
        elif isinstance(plan, Repeat):
            mark = mark[1][0]
        elif isinstance(plan, Seeded):
            mark = mark[0]
        plan = plan.source
    return Anchor(*mark[0])


class _Course:
    """The epochs of a pass since the last change of ranks. Without a repeat, the pass is one turn."""

    def __init__(self, pipeline: Plan, epoch: int, total: int, resized: Resized | None) -> None:
        self._epoch = epoch
        self._total = total
        self._first = resized["turn"] if resized else 0
        self._cuts = resized["cuts"] if resized else {}
        self._repeat = next((plan for plan in pipeline.walk() if isinstance(plan, Repeat)), None)
        self._last = (self._repeat.count or math.inf) - 1 if self._repeat else 0
        check_counts("another rank", self._first, below=self._last + 1)
        batches = [plan for plan in pipeline.walk() if isinstance(plan, Batch)]
        self._inner = [plan for plan in (self._repeat or pipeline).walk() if isinstance(plan, Batch)]
        self._outer_size = math.prod(batch.size for batch in batches[len(self._inner) :])
        self._untouched = self._first + len(self._cuts)
        """The first turn that has no cuts."""

    def steps(self, plan: Plan, position: Position, part: Part) -> int:
        """How many elements `plan` has given at `position`."""
        mark, skip = position
        if isinstance(plan, Batch):
            return int(mark[1] // plan.size + skip)
        if isinstance(plan, Seeded):
            return int(mark[1] + skip)
        if isinstance(plan, Repeat):
            turn, inner = mark
            before = sum(self._length(at, part) for at in range(self._first, min(turn, self._untouched)))
            before += max(0, turn - self._untouched) * self._length(self._untouched, part)
            return int(before + self.steps(plan.source, inner, part) + skip)
        return self.steps(plan.source, position, part) if isinstance(plan, Unary) else int(mark[1] + skip)

    def locate(self, plan: Plan, steps: int, part: Part, anchor: Anchor) -> Position:
        """The inverse of `steps`."""
        if isinstance(plan, Batch):
            return (self.locate(plan.source, steps * plan.size, part, anchor), steps * plan.size), 0
        if isinstance(plan, Repeat):
            turn, rest = self._place(steps, part)
            return (turn, self.locate(plan.source, rest, part, anchor)), 0
        if not isinstance(plan, Unary):
            return (anchor, steps), 0
        mark, skip = self.locate(plan.source, steps, part, anchor)
        return ((mark, steps - skip) if isinstance(plan, Seeded) else mark), skip

    def after(self, steps: int, world: Part, seed: int) -> Resized:
        """What is left once every rank of `world` has made `steps`."""
        # Ranks differ only in whether they get a card in the last round of an epoch.
        splits = {self._remaining(turn) % world.world_size for turn in range(self._first, self._untouched + 1)}
        runs = [
            (high - low, part := world._replace(rank=low), *self._place(steps * self._outer_size, part))
            for low, high in pairwise(sorted({0, *splits, world.world_size}))
        ]
        turns = [turn for _, _, turn, _ in runs]
        cuts = {}
        for at in range(min(turns), max(*turns, self._untouched - 1) + 1):
            cut = [
                [ranks, 0 if at > turn else self._records(at, part, rest if at == turn else None)]
                for ranks, part, turn, rest in runs
            ]
            cuts[self._key(at)] = self._cuts_of(at) + ([_merged(cut)] if any(count for _, count in cut) else [])
        return {"seed": seed, "turn": min(turns), "cuts": cuts}

    def _place(self, count: int, part: Part) -> tuple[int, int]:
        """The turn that a rank is in after `count` elements of the repeat, and how many it has had of that turn."""
        turn = self._first
        while turn < min(self._untouched, self._last) and count >= (length := self._length(turn, part)):
            count, turn = count - length, turn + 1
        if turn < self._untouched or turn == self._last or not count:
            return turn, count
        if not (length := self._length(turn, part)):
            raise refusal("some ranks get no element in an epoch")
        whole = int(min(count // length, self._last - turn))
        return turn + whole, count - whole * length

    def _records(self, turn: int, part: Part, count: int | None) -> int:
        """The records in a rank's first `count` elements of a turn, or in all of them. Padding does not count."""
        lengths = self._lengths(turn, part)
        count = lengths[-1] if count is None else min(count, lengths[-1])
        for batch, length in zip(reversed(self._inner), reversed(lengths[:-1]), strict=True):
            count = min(count * batch.size, length)
        return min(count, part._replace(even=False).length_of(self._remaining(turn)))

    def _lengths(self, turn: int, part: Part) -> list[int]:
        """A rank's records in a turn, and its elements after each batch."""
        lengths = [part.length_of(self._remaining(turn))]
        for batch in self._inner:
            lengths.append(lengths[-1] // batch.size if batch.drop_remainder else -(-lengths[-1] // batch.size))
        return lengths

    def _length(self, turn: int, part: Part) -> int:
        return self._lengths(turn, part)[-1]

    def _remaining(self, turn: int) -> int:
        return remaining(self._total, self._cuts_of(turn))

    def _cuts_of(self, turn: int) -> list[Cut]:
        return self._cuts.get(self._key(turn), [])

    def _key(self, turn: int) -> str:
        return str(self._repeat.epoch_of(self._epoch, turn) if self._repeat else self._epoch + turn)


def _merged(cut: Cut) -> Cut:
    merged = cut[:1]
    for ranks, count in cut[1:]:
        if count == merged[-1][1]:
            merged[-1][0] += ranks
        else:
            merged.append([ranks, count])
    return merged
