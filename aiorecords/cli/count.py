"""Print the number of records.

Every record is read and its checksums are verified. A corrupt file is an error, and then no total is printed.

  steps=$(aiorecords count 'gs://bucket/train-*')
"""

import argparse
from collections.abc import Iterator

from aiorecords.cli import console, options
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.scanning import by_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument(
        "--per-file", action="store_true", help="a line of COUNT<tab>NAME for each file, then the total"
    )


def run(arguments: argparse.Namespace) -> int:
    total = 0
    for name, count in counts(Inputs.of(arguments)):
        total += count
        if arguments.per_file:
            console.show(str(count), name)
    console.show(str(total), *["total"] * arguments.per_file)
    return 0


def counts(inputs: Inputs) -> Iterator[tuple[str, int]]:
    with by_file(inputs, "Counting") as files:
        for info, blocks in files:
            yield info.name, sum(len(block.records) for block in blocks)
