"""Write FILE.tfindex beside each file, for len(), random access and global shuffling.

Every checksum is verified on the way. A compressed or damaged file gets no index: it is named, the other files are
still indexed, and the exit status is 1.

  aiorecords index 's3://bucket/train-*'
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from aiorecords.cli import console, options
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.outputs import refuse_inputs
from aiorecords.cli.scanning import Piece, by_file
from aiorecords.errors import ArgumentError, DataError
from aiorecords.formats.tfrecord.index import format_index, index_names
from aiorecords.storage.background import Background
from aiorecords.storage.names.paths import family_of
from aiorecords.storage.source import FileInfo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, compression_flag=None)


def run(arguments: argparse.Namespace) -> int:
    inputs = Inputs.of(arguments)
    for info in inputs.files:
        if family_of(info.url) == "http":
            raise ArgumentError(f"{info.name}: an index cannot be written over HTTP. Index the files where they lie.")
    indexes = [index_names(info.url)[0] for info in inputs.files]
    refuse_inputs([FileInfo(url, url) for url in indexes if family_of(url) == "local"], inputs)
    refused = records = 0
    with (
        contextlib.closing(Background(inputs.storage_options)) as background,
        console.progress("Indexing", "records") as advance,
        by_file(inputs, plain_only=True) as files,
    ):
        for url, (_, pieces) in zip(indexes, files, strict=True):
            try:
                records += _write_index(background, url, pieces, advance)
            except DataError as error:
                refused += 1
                console.complain(error)
    console.show(f"Indexed {console.plural(records, 'record')} in {console.plural(len(indexes) - refused, 'file')}")
    return 1 if refused else 0


def _write_index(background: Background, url: str, stream: Iterator[Piece], advance: Callable[[int], object]) -> int:
    first = next(stream)  # Before the upload, which would make the folder of a mistyped path.
    upload = background.call(lambda storage: storage.create(url))

    def write(lines: bytes) -> None:
        background.call(lambda _: upload.write(lines))

    count = end = 0
    try:
        for piece in chain([first], stream):
            boundaries = np.concatenate([[end], piece.ends])
            write(format_index(boundaries))
            count, end = count + len(piece.records), int(boundaries[-1])
            advance(len(piece.records))
    except DataError:
        background.call(lambda _: upload.abort())
        raise
    background.call(lambda _: upload.commit())
    return count
