"""Print the number of records.

Parquet and ArrayRecord files are counted from their indexes, and a TFDS folder from its metadata. In other formats
every record is read and checked. A corrupt file is an error, and then no total is printed.

  steps=$(aiorecords count 'gs://bucket/train-*')
  aiorecords count --save 'gs://bucket/train-*'
"""

import argparse
import logging
from collections.abc import Iterator

from aiorecords.cli import console, options
from aiorecords.cli.formats import TFRECORD
from aiorecords.cli.inputs import Inputs, ShardInfo
from aiorecords.cli.outputs import check_not_inputs
from aiorecords.cli.scanning import by_file
from aiorecords.engine.driver import run_blocking
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError
from aiorecords.formats.indexed import IndexedFormat
from aiorecords.formats.tfrecord.framing import TFRecordFormat
from aiorecords.ops.reading.counts import RecordCount, reading_of
from aiorecords.ops.reading.indexed.block_indexes import BlockIndexes
from aiorecords.ops.reading.saved_counts import NAME, locate, save_beside
from aiorecords.storage import background
from aiorecords.storage.client import Storage
from aiorecords.storage.names.paths import family_of
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import map_ordered

log = logging.getLogger("aiorecords")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument(
        "--per-file", action="store_true", help="a line of COUNT<tab>NAME for each file, then the total"
    )
    parser.add_argument(
        "--save", action="store_true", help=f"keep the counts beside the files, in {NAME}, for len() and even splits"
    )


def run(arguments: argparse.Namespace) -> int:
    inputs, found = Inputs.of(arguments), []
    inputs = ready_to_save(inputs, "the counts") if arguments.save else inputs
    for name, count in counts(inputs):
        found.append(RecordCount(count))
        if arguments.per_file:
            console.show(str(count), name)
    if arguments.save:
        save_counts(inputs, found)
    console.show(str(sum(count.records for count in found)), *["total"] * arguments.per_file)
    return 0


def ready_to_save(inputs: Inputs, what: str) -> Inputs:
    """`inputs` with the version of each file, so that what is counted is the version that the count is saved for."""
    if inputs.format is not TFRECORD:
        raise ArgumentError(f"--save is for TFRecord files, and these are {inputs.format.title}.")
    for info in inputs.files:
        if family_of(info.url) == "http":
            raise ArgumentError(f"{info.name}: {what} cannot be written over HTTP. Run this at the files' source.")
    urls = {locate(info.url)[0] for info in inputs.files}
    check_not_inputs([FileInfo(url, url) for url in urls if family_of(url) == "local"], inputs)

    async def look_up(storage: Storage) -> list[FileInfo]:
        async def detailed(info: FileInfo) -> FileInfo:
            return info if info.size is not None else await storage.stat(info.url)

        return await map_ordered(detailed, inputs.files)

    return inputs.only(background.run(inputs.storage_options, look_up))


def save_counts(inputs: Inputs, found: list[RecordCount]) -> None:
    reading, counted = reading_of(TFRecordFormat(inputs.max_record_bytes)), list(zip(inputs.files, found, strict=True))
    if unversioned := [info.name for info in inputs.files if not info.tells_changes]:
        log.warning("The count of %s will not be used: its store does not tell when it changes.", unversioned[0])
    background.run(inputs.storage_options, lambda storage: save_beside(storage, reading, counted))


def counts(inputs: Inputs) -> Iterator[tuple[str, int]]:
    if (listed := listed_counts(inputs)) is not None:
        yield from zip((info.name for info in inputs.files), listed, strict=True)
        return
    with by_file(inputs, "Counting", **inputs.format.counting) as files:
        for info, blocks in files:
            yield info.name, sum(len(block.records) for block in blocks)


def listed_counts(inputs: Inputs) -> list[int] | None:
    """The number of records in each file, if the format lists that."""
    if inputs.folder:
        return [len(info.rows) for info in inputs.files if isinstance(info, ShardInfo)]
    plan = inputs.reader()
    if not isinstance(form := plan.format, IndexedFormat):
        return None

    async def read_indexes(scope: Scope) -> list[RecordCount]:
        return await map_ordered(BlockIndexes(scope, plan.access, form).count, inputs.files)

    return [count.records for count in run_blocking(read_indexes)]
