"""A row of the benchmarks: what each side runs, what is measured, and the target."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import data, values


class Files(NamedTuple):
    """Work that is reading files."""

    data: data.Data
    copies: int = 1
    store: str = "disk"

    @property
    def records(self):
        return self.data.records * self.copies

    def arguments(self, stores):
        return {"source": stores.source(self.store, self.data, self.copies)}

    def sample(self):
        return self._replace(copies=1)

    def part(self):
        return self._replace(copies=max(1, self.copies // 4))

    def summary(self, kind):
        return self.data.summary(kind)


class FirstRecords(NamedTuple):
    """Work that is the first `records` of some files, or of a mix of them."""

    files: Files
    records: int

    def arguments(self, stores):
        return self.files.arguments(stores) | {"count": self.records}


class Elements(NamedTuple):
    """Work on generated elements. `expected(n)` gives the columns of the first n, computed plainly."""

    records: int
    expected: Callable

    def arguments(self, stores):
        return {"count": self.records}

    def sample(self):
        return self._replace(records=100)

    def part(self):
        return self._replace(records=self.records // 2)

    def summary(self, kind):
        return getattr(values, kind)([self.expected(self.records)])


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    function: str
    work: Files | FirstRecords | Elements
    options: dict = dataclasses.field(default_factory=dict)
    cores: int | None = None  # What the process is told that it has.


class Measure(NamedTuple):
    """A figure of each run. The score is ours over the peer's, or our own figure in a row without a peer."""

    figure: str
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    is_difference: bool = False  # The score is ours less the peer's.


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    ours: Side
    peers: list  # Alternatives: all run once, and the fastest is the peer from then on.
    measures: list
    summary: str | None = "checksum"
    repeats: int = 1  # Times the usual number of runs, where the cost in question is smaller than the noise.
    slowest_peer: bool = False  # The peers are limits instead: all run every time, and the slowest is the peer.


def our_side(function, work, *, cores=None, **options):
    return Side("aiorecords", f"ours.{function}", work, options, cores)


def speed(at_least):
    return [Measure("records_per_second", "records/s", at_least)]


def remote_row(name, title, ours, *, store="http"):
    """`ours`, a side that reads local files, from a store. Neither the link nor its own local speed can be beaten."""
    remote = ours.work._replace(store=store)
    limits = [Side("bare download", "peers.download", remote), dataclasses.replace(ours, label="aiorecords, from disk")]
    return Row(name, title, dataclasses.replace(ours, work=remote), limits, speed(0.8), slowest_peer=True)


def mapped(function):
    return lambda count: {"value": np.array([function(value) for value in range(count)])}
