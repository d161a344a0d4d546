"""Write FILE.tfindex beside each TFRecord file, for len(), random access and global shuffling.

Every checksum is verified on the way. A compressed or corrupt file gets no index: it is named, the other files are
still indexed, and the exit status is 1. If all are indexed, their counts are saved as by `aiorecords count --save`.

  aiorecords index 's3://bucket/train-*'
"""

import argparse
import contextlib
import logging
from collections.abc import Iterator
from itertools import chain

import numpy as np

from aiorecords.cli import console, options
from aiorecords.cli.count import ready_to_save, save_counts
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.outputs import check_not_inputs
from aiorecords.cli.scanning import ScanBlock, by_file
from aiorecords.errors import DataError, StorageError
from aiorecords.formats.tfrecord.index import IndexMarker, format_index, index_names
from aiorecords.ops.reading.counts import RecordCount
from aiorecords.storage.background import BackgroundStorage
from aiorecords.storage.names.paths import family_of
from aiorecords.storage.source import FileInfo

log = logging.getLogger("aiorecords")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, compression_flag=None, format_flags=())


def run(arguments: argparse.Namespace) -> int:
    inputs = ready_to_save(Inputs.of(arguments), "an index")
    indexes = [index_names(info.url)[0] for info in inputs.files]
    check_not_inputs([FileInfo(url, url) for url in indexes if family_of(url) == "local"], inputs)
    counts = []
    with (
        contextlib.closing(BackgroundStorage(inputs.storage_options)) as background,
        by_file(inputs, "Indexing", for_index=True) as files,
    ):
        for url, (_, blocks) in zip(indexes, files, strict=True):
            try:
                counts.append(_index_file(background, url, blocks))
            except DataError as error:
                console.show_error(error)
    if is_complete := len(counts) == len(indexes):
        try:
            save_counts(inputs, counts)
        except StorageError as error:
            log.warning("The indexes are written, but not the counts: %s", error)
    records = sum(count.records for count in counts)
    console.show(f"Indexed {console.plural(records, 'record')} in {console.plural(len(counts), 'file')}")
    return 0 if is_complete else 1


def _index_file(background: BackgroundStorage, url: str, stream: Iterator[ScanBlock]) -> RecordCount:
    first = next(stream)  # Before the upload, which would make the folder of a mistyped path.
    upload = background.call(lambda storage: storage.create(url))

    def write(lines: bytes) -> None:
        background.call(lambda _: upload.write(lines))

    marker = IndexMarker()
    try:
        for block in chain([first], stream):
            boundaries = np.concatenate([[marker.end.offset], block.ends])
            write(lines := format_index(boundaries))
            marker.add(lines, boundaries)
    except DataError:
        background.call(lambda _: upload.abort())
        raise
    background.call(lambda _: upload.commit())
    return RecordCount(marker.end.number, marker.marks)
