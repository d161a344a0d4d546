"""Operators that decide where a stream starts and ends, and how often it runs."""

import math
from itertools import count as count_from

from aiorecords.engine.checkpoint.validation import check_counts
from aiorecords.engine.chunk import START, Chunk, Mark, Position, Stage
from aiorecords.engine.plan import Length, Marked, Nary, Part, Plan, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.ops.enumerate import NumberedInput
from aiorecords.values.items import Objects

ENDLESS_EPOCHS = 1 << 32
"""How many epoch numbers each pass over an endless repeat has to itself."""


@operator
class Take(Unary):
    name = "take"
    count: int

    def identity(self) -> str:
        return call(self.name, self.count)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read) if self.count else 0
        return None if length is None else min(length, self.count)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        cursor = NumberedInput(self.source, scope, position)
        while cursor.ordinal < self.count and (chunk := await cursor.pull(self.count - cursor.ordinal)):
            yield chunk
        await cursor.aclose()


@operator
class Skip(Unary):
    name = "skip"
    count: int

    def identity(self) -> str:
        return call(self.name, self.count)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        return None if length is None else max(0, length - self.count)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        mark, skip = position
        cursor = self.source.open(scope, (None, self.count + skip) if mark is None else (mark[0], skip))
        while chunk := await cursor.pull():
            yield Chunk(chunk.items, (chunk.mark,), chunk.skip)


@operator
class TakeWhile(Unary, Marked):
    """Its input is pairs of a verdict and an element."""

    name = "take_while"

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        cursor = self.source.open(scope, mark or START)
        while chunk := await cursor.pull():
            pairs = chunk.items.tolist()
            stop = next((index for index, (verdict, _) in enumerate(pairs) if not verdict), len(pairs))
            if stop:
                yield Chunk(Objects([element for _, element in pairs[:stop]]), chunk.position)
            if stop < len(pairs):
                break
        await cursor.aclose()


@operator
class Repeat(Unary, Marked):
    name = "repeat"
    count: int | None

    def identity(self) -> str:
        return call(self.name, self.count)

    def length(self, may_read: bool) -> Length:
        length = 0 if self.count == 0 else self.source.length(may_read)
        return length and length * (math.inf if self.count is None else self.count)

    def commutes_with(self, part: Part) -> bool:
        return not part.even or self.count is None

    def epoch_of(self, epoch: int, turn: int) -> int:
        """The first pass over repeat(n) is the first n passes over its input."""
        return epoch * (self.count or ENDLESS_EPOCHS) + turn

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        first, position = mark or (0, START)
        check_counts(self.name, first)
        for turn in count_from(first) if self.count is None else range(first, self.count):
            epoch = self.epoch_of(scope.setting.epoch, turn)
            cursor = self.source.open(scope, position, f"epoch.{turn}", epoch=epoch)
            # An epoch that other ranks began may have nothing left for this one, though later epochs do.
            is_empty = position is START and not (scope.run.resized and str(epoch) in scope.run.resized["cuts"])
            while chunk := await cursor.pull():
                is_empty = False
                yield Chunk(chunk.items, (turn, chunk.position))
            await cursor.aclose()
            if is_empty and self.count is None:
                break
            position = START


@operator
class Concatenate(Nary, Marked):
    name = "concatenate"

    def length(self, may_read: bool) -> Length:
        lengths = [source.length(may_read) for source in self.sources]
        return None if None in lengths and math.inf not in lengths else sum(length or 0 for length in lengths)

    def commutes_with(self, part: Part) -> bool:
        return not part.even

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        first, position = mark or (0, START)
        check_counts(self.name, first, below=len(self.sources))
        for index in range(first, len(self.sources)):
            cursor = self.sources[index].open(scope, position, str(index))
            while chunk := await cursor.pull():
                yield Chunk(chunk.items, (index, chunk.position))
            await cursor.aclose()
            position = START


def is_endless(plan: Plan) -> bool:
    """Whether `plan` repeats for ever, which `length` cannot tell for an input of unknown length."""
    if (length := plan.length(may_read=False)) is not None:
        return length == math.inf
    if isinstance(plan, Repeat) and plan.count is None:
        return True
    return plan.commutes_with(Part(0, 2, regroups=True)) and any(map(is_endless, plan.inputs))
