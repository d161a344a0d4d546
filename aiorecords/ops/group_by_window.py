"""Operators that collect elements into lists: by key, or by a sliding window."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from aiorecords.engine.checkpoint.flushes import Gathering, Trail
from aiorecords.engine.checkpoint.validation import check_counts, check_skip
from aiorecords.engine.chunk import START, Chunk, Mark, Stage
from aiorecords.engine.plan import Length, Marked, Part, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.values.items import Objects

MAX_WINDOW_ELEMENTS = 1 << 16
"""Bounds one chunk of windows, which repeats each element many times where they overlap."""


@dataclass
class _Group:
    first_ordinal: int
    elements: list[Any] = field(default_factory=list)


@operator
class Groups(Unary, Marked):
    """Turns `(key, size, element)` into `(key, elements)` as each key's group fills.

    A mark lists where each open group began. Replaying the input from the oldest rebuilds them without their keys.
    """

    name = "group"
    settings: str

    def identity(self) -> str:
        return self.settings

    def commutes_with(self, part: Part) -> bool:
        return part.regroups and not part.even

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        position, ordinal, resume_at, firsts = mark or (START, 0, 0, ())
        source, trail = Gathering(scope, self, position, ordinal), Trail()
        groups: dict[Hashable, _Group] = {}
        began = set(firsts)
        while count := await source.replay(resume_at):
            trail.add(source.cursor.position, source.ordinal)
            for ordinal, (key, _, element) in enumerate(source.take(count).tolist(), source.ordinal - count):
                if key not in groups and ordinal in began:
                    groups[key] = _Group(ordinal)
                if key in groups:
                    groups[key].elements.append(element)
        while True:
            count = await source.fill()
            trail.add(source.cursor.position, source.ordinal)
            firsts = [group.first_ordinal for group in groups.values()]
            mark = *trail.back_to(min(firsts, default=source.ordinal)), source.ordinal, firsts
            full = _add(groups, source.take(count).tolist(), source.ordinal - count) if count else _flush(groups)
            if full:
                yield Chunk(Objects(full), mark)
            if not count and not source.cross():
                return


def _add(groups: dict[Hashable, _Group], entries: list[Any], first_ordinal: int) -> list[Any]:
    full = []
    for ordinal, (key, size, element) in enumerate(entries, first_ordinal):
        group = groups.get(key) or groups.setdefault(key, _Group(ordinal))
        group.elements.append(element)
        if len(group.elements) >= size:
            full.append((key, groups.pop(key).elements))
    return full


def _flush(groups: dict[Any, _Group]) -> list[Any]:
    """The groups that never filled: by key as in tf.data, or by age if the keys have no order."""
    try:
        keys = sorted(groups)
    except TypeError:
        keys = list(groups)
    return [(key, groups.pop(key).elements) for key in keys]


@operator
class Windows(Unary, Marked):
    """Window `k` is a list of up to `size` elements, `stride` apart, from element `k * shift` on."""

    name = "window"
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    @property
    def _span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def identity(self) -> str:
        return call(self.name, self.size, shift=self.shift, stride=self.stride, drop_remainder=self.drop_remainder)

    def length(self, may_read: bool) -> Length:
        length = self.source.length(may_read)
        if length is None or length == math.inf:
            return length
        return len(range(0, int(length) - (self._span - 1 if self.drop_remainder else 0), self.shift))

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        position, read, start = mark or (START, 0, 0)
        check_counts(self.name, read)
        check_skip(self.name, start - read)
        cursor, trail = self.source.open(scope, position), Trail()
        held: list[Any] = []  # The elements just before number `read`.
        has_more = True
        while has_more:
            has_more = await cursor.more()
            trail.add(cursor.position, read)
            read += cursor.available
            held += cursor.take(cursor.available).tolist()
            stop = read - self._span + 1 if has_more or self.drop_remainder else read
            while start < stop:
                starts = range(start, stop, self.shift)[: max(1, MAX_WINDOW_ELEMENTS // self.size)]
                first = read - len(held)
                windows = [held[at - first : at - first + self._span : self.stride] for at in starts]
                yield Chunk(Objects(windows), (*trail.back_to(start), start))
                start = starts[-1] + self.shift
            del held[: max(0, start - (read - len(held)))]
