"""aiorecords' side of the rows on small things done often. Each ends in a batch, as its peer does."""

import numpy as np

import aiorecords as ar

from . import schemas
from .ours import features
from .trial import over_batches


def _batched(build):
    return over_batches(lambda: ({"value": batch} for batch in build().batch(schemas.SMALL_BATCH_SIZE)))


def windows(*, count):
    def build():
        sliding = ar.range(count + schemas.WINDOW - 1).window(schemas.WINDOW, 1, drop_remainder=True)
        return sliding.flat_map(lambda window: window.batch(schemas.WINDOW))

    return _batched(build)


def tiny_datasets(*, count, cycle):
    def build():
        groups = ar.from_arrays(np.arange(count).reshape(-1, schemas.TINY_ROWS))
        return groups.flat_map(ar.from_arrays) if cycle == 1 else groups.interleave(ar.from_arrays, cycle_length=cycle)

    return _batched(build)


def single_lines(*, source):
    def build():
        lines = ar.read_text(source["paths"]).skip(1)
        return lines.map(lambda line: ar.decode_csv(line, schemas.CSV)).batch(schemas.SMALL_BATCH_SIZE)

    return over_batches(build)


def single_records(*, source):
    def build():
        spec, records = features(source["schema"]), ar.read_tfrecord(source["paths"])
        return records.map(lambda record: ar.parse_example(record, spec)).batch(schemas.SMALL_BATCH_SIZE)

    return over_batches(build)
