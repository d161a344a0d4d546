"""`read_array_record`: the arguments and the promises. The format is in `formats/array_record`."""

from typing import Unpack

from aiorecords.dataset import Dataset
from aiorecords.formats.array_record.format import ArrayRecordFormat
from aiorecords.formats.tfrecord.framing import MAX_RECORD_BYTES
from aiorecords.readers import ReaderOptions, read_format
from aiorecords.storage.names.paths import Paths


def read_array_record(
    paths: Paths, *, max_record_bytes: int = MAX_RECORD_BYTES, **options: Unpack[ReaderOptions]
) -> Dataset[bytes]:
    """The records of ArrayRecord files, as bytes, with their checksums verified."""
    return read_format(paths, ArrayRecordFormat(max_record_bytes), options)
