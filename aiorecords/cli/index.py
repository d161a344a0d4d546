"""Write FILE.tfindex beside each file, for len(), random access and global shuffling.

Every checksum is verified on the way. A compressed or corrupt file gets no index: it is named, the other files are
still indexed, and the exit status is 1.

  aiorecords index 's3://bucket/train-*'
"""

import argparse
import contextlib
from collections.abc import Iterator
from itertools import chain

import numpy as np

from aiorecords.cli import console, options
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.outputs import check_not_inputs
from aiorecords.cli.scanning import ScanBlock, by_file
from aiorecords.errors import ArgumentError, DataError
from aiorecords.formats.tfrecord.index import format_index, index_names
from aiorecords.storage.background import BackgroundStorage
from aiorecords.storage.names.paths import family_of
from aiorecords.storage.source import FileInfo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, compression_flag=None)


def run(arguments: argparse.Namespace) -> int:
    inputs = Inputs.of(arguments)
    for info in inputs.files:
        if family_of(info.url) == "http":
            raise ArgumentError(f"{info.name}: an index cannot be written over HTTP. Index the files at their source.")
    indexes = [index_names(info.url)[0] for info in inputs.files]
    check_not_inputs([FileInfo(url, url) for url in indexes if family_of(url) == "local"], inputs)
    failed = records = 0
    with (
        contextlib.closing(BackgroundStorage(inputs.storage_options)) as background,
        by_file(inputs, "Indexing", for_index=True) as files,
    ):
        for url, (_, blocks) in zip(indexes, files, strict=True):
            try:
                records += _index_file(background, url, blocks)
            except DataError as error:
                failed += 1
                console.show_error(error)
    console.show(f"Indexed {console.plural(records, 'record')} in {console.plural(len(indexes) - failed, 'file')}")
    return 1 if failed else 0


def _index_file(background: BackgroundStorage, url: str, stream: Iterator[ScanBlock]) -> int:
    first = next(stream)  # Before the upload, which would make the folder of a mistyped path.
    upload = background.call(lambda storage: storage.create(url))

    def write(lines: bytes) -> None:
        background.call(lambda _: upload.write(lines))

    count = end = 0
    try:
        for block in chain([first], stream):
            boundaries = np.concatenate([[end], block.ends])
            write(format_index(boundaries))
            count, end = count + len(block.records), int(boundaries[-1])
    except DataError:
        background.call(lambda _: upload.abort())
        raise
    background.call(lambda _: upload.commit())
    return count
