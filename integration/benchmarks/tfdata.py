"""tf.data at its best: batch first, parse in parallel, prefetch, and read through a 1 MiB buffer."""

import collections
import functools
import tempfile

import numpy as np
import tensorflow as tf

from . import schemas
from .trial import Trial, output_path, over_batches, over_elements

AUTOTUNE = tf.data.AUTOTUNE
READ_BUFFER_BYTES = 1 << 20


def warmed(trial):
    """TensorFlow loads much of itself, and starts its runtime, on first use. That counts as importing."""
    list(as_numpy(tf.data.Dataset.range(2).batch(1).map(lambda value: {"value": value}, num_parallel_calls=AUTOTUNE)))
    return trial


def as_numpy(dataset):
    return dataset.prefetch(AUTOTUNE).as_numpy_iterator()


def features(schema):
    label = tf.io.FixedLenFeature((), tf.int64)
    image = tf.io.FixedLenFeature((), tf.string)
    return {
        "tabular": {name: tf.io.FixedLenFeature((), tf.as_dtype(dtype)) for name, dtype in schemas.TABULAR.items()},
        "strings": dict.fromkeys(schemas.STRINGS, image),
        "mnist": {"image": image, "label": label, "id": label},
        "tokens": {"tokens": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)},
        "jpeg": {"image": image, "label": label},
    }[schema]


def records_of(source, parallel_reads):
    return tf.data.TFRecordDataset(
        source["files"],
        compression_type="GZIP" if source["gzip"] else None,
        buffer_size=READ_BUFFER_BYTES,
        num_parallel_reads=AUTOTUNE if parallel_reads else None,
    )


def _parse_batch(schema, records):
    batch = tf.io.parse_example(records, features(schema))
    return batch | {"image": tf.io.decode_raw(batch["image"], tf.uint8)} if schema == "mnist" else batch


def batch_parser(schema):
    """The parser alone, from a list of records to numpy arrays, for a loader that has none."""
    graph = tf.function(functools.partial(_parse_batch, schema), autograph=False)
    parse = graph.get_concrete_function(tf.TensorSpec([None], tf.string))
    return lambda records: {name: column.numpy() for name, column in parse(tf.constant(records)).items()}


def _parsed(source, *, parallel_reads=False, shuffle=False):
    schema = source["schema"]
    records = records_of(source, parallel_reads)
    if shuffle:
        records = records.shuffle(schemas.SHUFFLE_BUFFER, seed=7)
    batches = records.batch(schemas.BATCH_SIZES[schema])
    return batches.map(functools.partial(_parse_batch, schema), num_parallel_calls=AUTOTUNE)


def parse(*, source, **options):
    return warmed(over_batches(lambda: as_numpy(_parsed(source, **options))))


def start(*, source):
    return over_batches(lambda: as_numpy(_parsed(source)))


def decode(*, source, parallel_reads):
    def decode_record(record):
        example = tf.io.parse_single_example(record, features("jpeg"))
        pixels = tf.image.resize(tf.io.decode_jpeg(example["image"], channels=3), schemas.IMAGE_SIZE)
        return example | {"image": tf.cast(pixels, tf.uint8)}

    def build():
        images = records_of(source, parallel_reads).map(decode_record, num_parallel_calls=AUTOTUNE)
        return as_numpy(images.batch(schemas.BATCH_SIZES["jpeg"]))

    return warmed(over_batches(build))


def csv_defaults():
    return [tf.constant([], tf.string if dtype == "str" else dtype) for dtype in schemas.CSV.values()]


def csv(*, source, parallel_reads):
    defaults = csv_defaults()

    def batches_of(path):
        return tf.data.TextLineDataset(path, buffer_size=READ_BUFFER_BYTES).skip(1).batch(schemas.BATCH_SIZES["csv"])

    def parse_batch(lines):
        return dict(zip(schemas.CSV, tf.io.decode_csv(lines, defaults), strict=True))

    def build():
        paths = tf.data.Dataset.from_tensor_slices(source["files"])
        lines = (
            paths.interleave(batches_of, num_parallel_calls=AUTOTUNE) if parallel_reads else paths.flat_map(batches_of)
        )
        return as_numpy(lines.map(parse_batch, num_parallel_calls=AUTOTUNE))

    return warmed(over_batches(build))


def cached_batches(*, source):
    dataset = _parsed(source).cache(f"{tempfile.mkdtemp()}/cache")
    collections.deque(as_numpy(dataset), maxlen=0)
    return over_batches(lambda: as_numpy(dataset))


def trivial_maps(*, count, prefetch):
    def build():
        dataset = functools.reduce(tf.data.Dataset.map, schemas.TRIVIAL_MAPS, tf.data.Dataset.range(count))
        return as_numpy(dataset) if prefetch else dataset.as_numpy_iterator()

    return warmed(over_elements(build))


def write(*, count, folder=None):
    columns = schemas.tabular_columns(np.random.default_rng(7), count)
    path = output_path(folder)

    def run():
        # Overwriting the values of one message spares building a message for each row.
        example = tf.train.Example()
        lists = []
        for name, dtype in schemas.TABULAR.items():
            feature = example.features.feature[name]
            lists.append((feature.float_list if dtype == "float32" else feature.int64_list).value)
            lists[-1].append(0)
        with tf.io.TFRecordWriter(path) as writer:
            for row in zip(*(column.tolist() for column in columns.values()), strict=True):
                for values, value in zip(lists, row, strict=True):
                    values[0] = value
                writer.write(example.SerializeToString())
        return {"records": count}

    def read_back():
        run()
        return read_tabular(path)

    return Trial(run, read_back)


def read_tabular(path):
    return as_numpy(_parsed({"files": [path], "schema": "tabular", "gzip": False}))
