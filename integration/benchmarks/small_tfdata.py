"""tf.data's side of the rows on small things done often. Each ends in a batch, so that no element meets Python."""

import numpy as np
import tensorflow as tf

from . import schemas
from .tfdata import AUTOTUNE, READ_BUFFER_BYTES, as_numpy, csv_defaults, features, records_of, warmed
from .trial import over_batches


def _batched(build, name=None):
    def batches():
        for batch in as_numpy(build().batch(schemas.SMALL_BATCH_SIZE)):
            yield {name: batch} if name else batch

    return warmed(over_batches(batches))


def _calls(parallel):
    return AUTOTUNE if parallel else None


def windows(*, count, parallel):
    def build():
        sliding = tf.data.Dataset.range(count + schemas.WINDOW - 1).window(schemas.WINDOW, 1, drop_remainder=True)
        return sliding.flat_map(lambda window: window.batch(schemas.WINDOW))

    return _batched(build, "value")


def tiny_datasets(*, count, cycle, parallel):
    def build():
        slices = tf.data.Dataset.from_tensor_slices
        groups = slices(np.arange(count).reshape(-1, schemas.TINY_ROWS))
        if cycle == 1:
            return groups.flat_map(slices)
        return groups.interleave(slices, cycle_length=cycle, num_parallel_calls=_calls(parallel))

    return _batched(build, "value")


def single_lines(*, source, parallel):
    defaults = csv_defaults()

    def decode(line):
        return dict(zip(schemas.CSV, tf.io.decode_csv(line, defaults), strict=True))

    def build():
        lines = tf.data.TextLineDataset(source["files"], buffer_size=READ_BUFFER_BYTES).skip(1)
        return lines.map(decode, num_parallel_calls=_calls(parallel))

    return _batched(build)


def single_records(*, source, parallel):
    def parse(record):
        return tf.io.parse_single_example(record, features(source["schema"]))

    return _batched(lambda: records_of(source, False).map(parse, num_parallel_calls=_calls(parallel)))
