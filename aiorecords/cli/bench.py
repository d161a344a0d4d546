"""Measure how fast this host reads some files, and what limits it.

There are two trials: reading and checking, then also parsing Examples, or making rows into Python values. Each stops
after one epoch or half of --seconds. Local files may come from the operating system's cache.

  aiorecords bench 'gs://bucket/train-*' --seconds 20
"""

import argparse
import asyncio
import contextlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from aiorecords.cli import console, options
from aiorecords.cli.decoding import decode_record
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.scanning import ScanBlock, scan
from aiorecords.dataset import Dataset
from aiorecords.engine.stats import Stats
from aiorecords.errors import ParseError, StorageError
from aiorecords.formats.example.schema import Schema
from aiorecords.formats.records import LENGTH, Records
from aiorecords.values.composite import row_count

T = TypeVar("T")

SAMPLE_RECORDS = 64
BATCH_SIZE = 256
BATCH_BYTES = 16 << 20
RELIABLE_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument("--seconds", type=_seconds, default=10.0, help="the most to spend on reading (default: 10)")
    parser.add_argument(
        "--cycle-length", type=options.positive, default=16, metavar="N", help="files to interleave (default: 16)"
    )
    parser.add_argument("--json", action="store_true", help="one JSON object for each trial")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


@dataclass
class _ReadTotals:
    has_records: bool
    nbytes: int = 0
    sample: list[bytes] = field(default_factory=list)

    def add(self, block: ScanBlock) -> int:
        records = block.records
        if self.has_records:
            self.nbytes += int(records.table[:, LENGTH].sum()) if isinstance(records, Records) else records.nbytes
            self.sample = self.sample or records.slice(0, min(len(records), SAMPLE_RECORDS)).tolist()
        return len(records)


def run(arguments: argparse.Namespace) -> int:
    seconds = arguments.seconds / 2
    inputs = Inputs.of(arguments, seconds=seconds)
    totals, dataset = _ReadTotals(inputs.format.has_records), inputs.read(cycle_length=arguments.cycle_length)
    count, finished, stats = _trial("Reading", scan(inputs, cycle_length=arguments.cycle_length), totals.add, seconds)
    if not count:
        if finished:
            raise ParseError("The files hold no records, so there is nothing to measure.")
        raise StorageError(f"No record arrived in {seconds:g} s. Pass more --seconds, or try `aiorecords head`.")
    # A row has no size of its own, so its share of the files stands for one.
    stored_bytes = sum(stage.bytes for stage in stats.stages if stage.name in ("disk", "network"))
    record_bytes, unit = (totals.nbytes / count, "records") if totals.has_records else (stored_bytes / count, "files")
    report = partial(_report, record_bytes=record_bytes, unit=unit, as_json=arguments.json)
    report("read", count, stats)
    if not totals.has_records:
        count, _, stats = _trial("Parsing", dataset, lambda _: 1, seconds)
        report("read and parse", count, stats)
        return 0
    if any(isinstance(decode_record(record), bytes) for record in totals.sample):
        return 0
    batch_size = max(1, min(BATCH_SIZE, int(BATCH_BYTES / (record_bytes + 1))))
    try:
        if (parsed := _with_parser(dataset.batch(batch_size), Records.of(totals.sample))) is not None:
            count, _, stats = _trial("Parsing", parsed, _row_count, seconds)
            report("read and parse", count, stats)
    except ParseError as error:
        console.show_error(f"warning: parsing was not measured, as the first records' spec does not fit all: {error}")
    return 0


def _with_parser(batches: Dataset[Any], sample: Records) -> Dataset[Any] | None:
    schema = Schema()
    schema.add(sample)
    features, lists = schema.feature_specs(), schema.list_specs()
    if lists:
        return batches.parse_sequence_example(features, lists)
    return batches.parse_example(features) if features else None


def _row_count(batch: Any) -> int:
    parts = batch if isinstance(batch, tuple) else [batch]
    return row_count(next(column for part in parts for column in part.values()))


def _trial(title: str, dataset: Dataset[T], count_of: Callable[[T], int], seconds: float) -> tuple[int, bool, Stats]:
    """Iterate for up to `seconds`, and return the record count, whether the dataset ended, and the statistics.

    It iterates asynchronously, so that the timeout also ends a stalled read.
    """

    async def measure() -> tuple[int, bool, Stats]:
        count, finished = 0, False
        with console.progress(title, "records") as advance:
            async with dataset.iterator() as elements:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        async for element in elements:
                            count += (added := count_of(element))
                            advance(added)
                        finished = True
        return count, finished, elements.stats()

    return asyncio.run(measure())


def _report(trial: str, count: int, stats: Stats, *, record_bytes: float, unit: str, as_json: bool) -> None:
    rate = count / stats.seconds
    if as_json:
        speeds = {"records_per_second": rate, "bytes_per_second": rate * record_bytes}
        figures = {name: value for name, value in stats.to_dict().items() if name != "stages"}
        console.show(json.dumps({"trial": trial, "records": count, **speeds, **figures}))
        return
    console.show(
        f"{trial.capitalize()}: {rate:,.0f} records/s, {rate * record_bytes / 1e6:,.1f} MB/s of {unit} "
        f"({console.plural(count, 'record')} in {stats.seconds:.2f} s)"
    )
    rows = [[f"  {stage.name}", f"{stage.busy_seconds:.2f}", f"{stage.waiting_seconds:.2f}"] for stage in stats.stages]
    console.show_table([["  stage", "busy s", "waiting s"], *rows])
    if stats.first_byte_seconds is not None:
        console.show(
            f"  Downloaded {stats.bytes_downloaded / 1e6 / stats.seconds:,.1f} MB/s in {stats.requests:,} requests, "
            f"with {stats.retries:,} retries and {stats.first_byte_seconds * 1e3:.0f} ms to first byte."
        )
    # The loop here does nothing but count, so it can only be waiting for a core.
    limit = "this host's cores." if stats.bottleneck == "consumer" else f"{stats.bottleneck}. {stats.advice}"
    console.show(f"  Limited by: {limit}".rstrip())
    if stats.seconds < RELIABLE_SECONDS:
        console.show("  So short a trial mostly measures starting up.")
