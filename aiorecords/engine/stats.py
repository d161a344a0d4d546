"""A snapshot of the meters, and the reasoning that names the bottleneck."""

import dataclasses
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from aiorecords.engine.budget import Budget
from aiorecords.engine.metrics import Meter, Meters, Span

CONTENT_WAIT_SHARE = 0.2
"""A consumer that waits less than this share of the time is itself the bottleneck."""


@dataclass(frozen=True)
class StageStats:
    """One operator's totals. `busy_seconds` adds up its threads or workers; `waiting_seconds` is for its input."""

    name: str
    elements: int
    bytes: int
    busy_seconds: float
    waiting_seconds: float


@dataclass(frozen=True, repr=False)
class Stats:
    """What an iterator has done so far. Printed, it is a table that names the bottleneck and what to change."""

    stages: tuple[StageStats, ...]
    bottleneck: str
    """`"consumer"`, `"network"`, `"disk"`, or the name of a stage."""
    advice: str
    seconds: float
    consumer_wait_share: float
    bytes_downloaded: int
    requests: int
    retries: int
    hedges: int
    first_byte_seconds: float | None
    """The mean wait for a download to begin."""
    skips: int
    cache_hit_bytes: int
    cache_miss_bytes: int
    memory_bytes: int
    peak_memory_bytes: int
    memory_budget_bytes: int
    _timeline: tuple[Span, ...] = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """All the figures as plain JSON values."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self) if item.name[0] != "_"}
        return values | {"stages": [dataclasses.asdict(stage) for stage in self.stages]}

    def save_timeline(self, path: str | os.PathLike[str]) -> None:
        """Write the most recent work of each thread to a local JSON file that Perfetto opens."""
        pid = os.getpid()
        threads = {name: number for number, name in enumerate(sorted({span.thread for span in self._timeline}), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": number, "args": {"name": name}}
            for name, number in threads.items()
        ]
        events += [
            {
                "ph": "X",
                "name": name,
                "pid": pid,
                "tid": threads[thread],
                "ts": start * 1e6,
                "dur": (stop - start) * 1e6,
            }
            for name, thread, start, stop in self._timeline
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)

    def __repr__(self) -> str:
        width = max(len(name) for name in ["stage", *(stage.name for stage in self.stages)])
        lines = [f"{'stage':<{width}} {'elements':>13} {'MB':>10} {'busy s':>8} {'waiting s':>10}"]
        lines += [
            f"{stage.name:<{width}} {stage.elements:>13,} {stage.bytes / 1e6:>10,.1f} {stage.busy_seconds:>8.2f} "
            f"{stage.waiting_seconds:>10.2f}"
            for stage in self.stages
        ]
        if self.first_byte_seconds is not None:
            lines.append(
                f"Downloaded {self.bytes_downloaded / 1e6:,.1f} MB in {self.requests:,} requests, with "
                f"{self.retries:,} retries and {self.first_byte_seconds * 1e3:.0f} ms to first byte."
            )
        if cached := self.cache_hit_bytes + self.cache_miss_bytes:
            lines.append(f"Caches served {self.cache_hit_bytes / cached:.0%} of {cached / 1e6:,.1f} MB.")
        if self.skips:
            lines.append(f"Skipped {self.skips:,} damaged or failing elements.")
        lines += [
            f"Read-ahead peaked at {self.peak_memory_bytes >> 20} of {self.memory_budget_bytes >> 20} MiB. "
            f"The consumer waited {self.consumer_wait_share:.0%} of {self.seconds:.2f} s.",
            f"Bottleneck: {self.bottleneck}. {self.advice}".rstrip(),
        ]
        return "\n".join(lines)


def snapshot(meters: Meters, budget: Budget) -> Stats:
    seconds = 0.0 if meters.started is None else (meters.stopped or perf_counter()) - meters.started
    waited = meters.consumer_wait.seconds
    bottleneck, advice = _bottleneck(meters, seconds, waited)
    storage = meters.storage
    return Stats(
        stages=tuple(stage for meter in _inputs(meters.consumer) for stage in _stages(meter)),
        bottleneck=bottleneck,
        advice=advice,
        seconds=seconds,
        consumer_wait_share=min(1.0, waited / seconds) if seconds else 0.0,
        bytes_downloaded=storage.bytes_downloaded,
        requests=storage.requests,
        retries=storage.retries,
        hedges=storage.hedges,
        first_byte_seconds=storage.first_byte_seconds / storage.first_byte_count if storage.first_byte_count else None,
        skips=meters.skips,
        cache_hit_bytes=meters.cache_hit_bytes,
        cache_miss_bytes=meters.cache_miss_bytes,
        memory_bytes=budget.used_bytes,
        peak_memory_bytes=budget.peak_bytes,
        memory_budget_bytes=budget.total_bytes,
        _timeline=tuple(meters.timeline.copy()),
    )


def _inputs(meter: Meter) -> list[Meter]:
    return list(meter.inputs.values())  # A copy, as the engine's thread may add to them.


def _input_wait(meter: Meter) -> float:
    return max((source.awaited.seconds for source in _inputs(meter)), default=0.0)


def _stages(meter: Meter) -> Iterator[StageStats]:
    for source in _inputs(meter):
        yield from _stages(source)
    yield StageStats(meter.name, meter.elements, meter.nbytes, meter.busy_seconds, _input_wait(meter))


def _bottleneck(meters: Meters, seconds: float, waited: float) -> tuple[str, str]:
    """The consumer if it hardly waits once under way, else the stage that its waiting ends at."""
    start_up = meters.first_wait_seconds
    is_under_way = seconds - start_up > CONTENT_WAIT_SHARE * seconds
    is_content = is_under_way and waited - start_up < CONTENT_WAIT_SHARE * (seconds - start_up)
    blames = [blame for meter in _inputs(meters.consumer) for blame in _blames(meter, waited)]
    if is_content or not blames:
        return "consumer", "The pipeline keeps up with the loop that reads it."
    _, meter = max(blames, key=lambda blame: blame[0])
    return meter.name, meter.advice


def _blames(meter: Meter, waited: float) -> Iterator[tuple[float, Meter]]:
    """For each stage, the waiting for it that it did not pass on to its own inputs."""
    waited = min(waited, meter.awaited.seconds)
    yield waited - min(waited, _input_wait(meter)), meter
    for source in _inputs(meter):
        yield from _blames(source, waited)
