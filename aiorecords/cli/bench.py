"""Measure how fast this host reads some files, and what limits it.

There are two trials: reading with checksums, then reading and parsing if the records are Examples. Each stops after one
pass or half of --seconds. Local files may come from the operating system's cache.

  aiorecords bench 'gs://bucket/train-*' --seconds 20
"""

import argparse
import asyncio
import contextlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiorecords.cli import console, options
from aiorecords.cli.contents import contents_of
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.scanning import Piece, pieces
from aiorecords.dataset import Dataset
from aiorecords.engine.stats import Stats
from aiorecords.errors import ParseError, StorageError
from aiorecords.formats.example.schema import Schema
from aiorecords.formats.records import LENGTH, Records
from aiorecords.values.composite import Ragged

T = TypeVar("T")

SAMPLE_RECORDS = 64
BATCH_SIZE = 256
BATCH_BYTES = 16 << 20
RELIABLE_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument("--seconds", type=_seconds, default=10.0, help="the most to spend on reading (default: 10)")
    parser.add_argument(
        "--cycle-length", type=options.positive, default=16, metavar="N", help="files read in turns (default: 16)"
    )
    parser.add_argument("--json", action="store_true", help="one JSON object for each trial")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


@dataclass
class _Seen:
    records: int = 0
    nbytes: int = 0
    sample: Records | None = None

    def add(self, piece: Piece) -> int:
        records = piece.records
        self.records += len(records)
        self.nbytes += int(records.table[:, LENGTH].sum())
        if self.sample is None and len(records):
            self.sample = records.slice(0, SAMPLE_RECORDS).compact()
        return len(records)


def run(arguments: argparse.Namespace) -> int:
    inputs, seconds, seen = Inputs.of(arguments), arguments.seconds / 2, _Seen()
    count, is_whole, stats = _trial("Reading", pieces(inputs, cycle_length=arguments.cycle_length), seen.add, seconds)
    if seen.sample is None:
        if is_whole:
            raise ParseError("The files hold no records, so there is nothing to measure.")
        raise StorageError(f"No record arrived in {seconds:g} s. Pass more --seconds, or try `aiorecords head`.")
    record_bytes = seen.nbytes / seen.records
    _report("read", count, record_bytes, stats, arguments.json)
    if any(isinstance(contents_of(record), bytes) for record in seen.sample.tolist()):
        return 0
    batch_size = max(1, min(BATCH_SIZE, int(BATCH_BYTES / (record_bytes + 1))))
    try:
        parsed = _parsed(inputs.records(cycle_length=arguments.cycle_length).batch(batch_size), seen.sample)
        if parsed is not None:
            count, _, stats = _trial("Parsing", parsed, _row_count, seconds)
            _report("read and parse", count, record_bytes, stats, arguments.json)
    except ParseError as error:
        console.complain(f"warning: parsing was not measured, as the first records' spec does not fit all: {error}")
    return 0


def _parsed(batches: Dataset[Any], sample: Records) -> Dataset[Any] | None:
    schema = Schema()
    schema.add(sample)
    features, lists = schema.feature_specs(), schema.list_specs()
    if lists:
        return batches.parse_sequence_example(features, lists)
    return batches.parse_example(features) if features else None


def _row_count(batch: Any) -> int:
    parts = batch if isinstance(batch, tuple) else [batch]
    column = next(column for part in parts for column in part.values())
    return len(column.row_splits) - 1 if isinstance(column, Ragged) else len(column)


def _trial(title: str, dataset: Dataset[T], count_of: Callable[[T], int], seconds: float) -> tuple[int, bool, Stats]:
    """The records that came, whether they were all, and the statistics. It is async so as to end in a stall too."""

    async def measure() -> tuple[int, bool, Stats]:
        count, is_whole = 0, False
        with console.progress(title, "records") as advance:
            async with dataset.iterator() as elements:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        async for element in elements:
                            count += (added := count_of(element))
                            advance(added)
                        is_whole = True
        return count, is_whole, elements.stats()

    return asyncio.run(measure())


def _report(trial: str, count: int, record_bytes: float, stats: Stats, as_json: bool) -> None:
    rate = count / stats.seconds
    if as_json:
        speeds = {"records_per_second": rate, "bytes_per_second": rate * record_bytes}
        figures = {name: value for name, value in stats.to_dict().items() if name != "stages"}
        console.show(json.dumps({"trial": trial, "records": count, **speeds, **figures}))
        return
    console.show(
        f"{trial.capitalize()}: {rate:,.0f} records/s, {rate * record_bytes / 1e6:,.1f} MB/s of records "
        f"({console.plural(count, 'record')} in {stats.seconds:.2f} s)"
    )
    rows = [[f"  {stage.name}", f"{stage.busy_seconds:.2f}", f"{stage.waiting_seconds:.2f}"] for stage in stats.stages]
    console.show_table([["  stage", "busy s", "waiting s"], *rows])
    if stats.first_byte_seconds is not None:
        console.show(
            f"  Downloaded {stats.bytes_downloaded / 1e6 / stats.seconds:,.1f} MB/s in {stats.requests:,} requests, "
            f"with {stats.retries:,} retries and {stats.first_byte_seconds * 1e3:.0f} ms to first byte."
        )
    # The loop here does nothing but count, so what holds it up is getting a turn on a core.
    limit = "this host's cores." if stats.bottleneck == "consumer" else f"{stats.bottleneck}. {stats.advice}"
    console.show(f"  Limited by: {limit}".rstrip())
    if stats.seconds < RELIABLE_SECONDS:
        console.show("  So short a trial mostly measures starting up.")
