"""`read_array_record` and `ArrayRecordSource`: the arguments and the promises. See `formats/array_record`."""

from typing import Unpack

from aiorecords.arguments import check_flag
from aiorecords.dataset import Dataset
from aiorecords.formats.array_record.format import ArrayRecordFormat
from aiorecords.formats.tfrecord.framing import MAX_RECORD_BYTES
from aiorecords.ops.reading.random_access.block_layout import BlockLayout
from aiorecords.readers import ReaderOptions, read_format, read_shuffled
from aiorecords.storage.names.paths import Paths
from aiorecords.tfrecord_source import RecordSource
from aiorecords.versioning import versioned


def read_array_record(
    paths: Paths,
    *,
    global_shuffle: bool = False,
    max_record_bytes: int = MAX_RECORD_BYTES,
    **options: Unpack[ReaderOptions],
) -> Dataset[bytes]:
    """The records of ArrayRecord files, as bytes, with their checksums verified. `len` reads only the footers.

    Files may have any group size and compression, but must not be transposed. Brotli and Snappy need the
    `array-record` extra. `paths`, `max_record_bytes` and `options` are as for `read_tfrecord`.

    With `global_shuffle`, each epoch is a random order of all the records, by `seed`. It resumes in constant time,
    also on another number of ranks, and is fastest for files that were written with `group_size:1`.

    >>> dataset = ar.read_array_record("train.array_record-*", global_shuffle=True, seed=7)
    >>> batches = dataset.batch(256).parse_example({"label": ar.FixedLenFeature((), "int64")})
    """
    form = ArrayRecordFormat(max_record_bytes)
    if check_flag("global_shuffle", global_shuffle):
        return read_shuffled(paths, BlockLayout(form), options)
    return read_format(paths, form, options)


@versioned("ArrayRecordSource", 1)
class ArrayRecordSource(RecordSource):
    """The records of ArrayRecord files, by number: a map-style source for PyTorch and grain, on any store.

    It has the arguments, methods and promises of `TFRecordSource`. First use reads the footers, and keeps 12 bytes a
    record, or 20 a group. Reading a record decodes its whole group, so write the files with `group_size:1`.

    >>> ar.ArrayRecordSource("train.array_record-*")
    ArrayRecordSource('...train.array_record-*')
    """

    _name = "ArrayRecordSource"

    def _layout(self) -> BlockLayout:
        return BlockLayout(ArrayRecordFormat(self._max_record_bytes))
