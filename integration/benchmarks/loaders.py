"""grain and the `tfrecord` package, each with as much help as it can take. Neither verifies checksums.

Both leave batching, padding and decoding to their user, so that part is written here, in the fastest way we found.
"""

import functools
import itertools

import cv2
import numpy as np
import simplejpeg

from . import schemas
from .trial import over_batches

TYPES = {
    "tabular": {name: "float" if dtype == "float32" else "int" for name, dtype in schemas.TABULAR.items()},
    "mnist": {"image": "byte", "label": "int", "id": "int"},
    "tokens": {"tokens": "int"},
    "jpeg": {"image": "byte", "label": "int"},
}


def with_grain(*, source, workers, shuffle=False, decodes=False):
    """grain has no parser. Without workers it borrows TensorFlow's, which is too slow to import in each worker."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    schema = source["schema"]
    if workers:
        parse = functools.partial(_parse_by_protobuf, schema)
    else:
        from .tfdata import batch_parser

        parse = batch_parser(schema)

    def batches_of(path):
        records = grain.experimental.TFRecordIterDataset(path)
        if shuffle:
            records = grain.experimental.WindowShuffleIterDataset(records, window_size=schemas.SHUFFLE_BUFFER, seed=7)
        batches = records.batch(schemas.BATCH_SIZES[schema], batch_fn=list).map(parse)
        return batches.map(_decoded) if decodes else batches

    def build():
        files = grain.MapDataset.source(source["files"]).map(batches_of)
        batches = grain.experimental.InterleaveIterDataset(files, cycle_length=1 if workers else 2, iter_buffer_size=2)
        return batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers)) if workers else batches

    return over_batches(build)


def with_tfrecord(*, source, workers, shuffle=False, decodes=False):
    """In a DataLoader, whose workers each take whole files and make whole batches."""
    import tfrecord
    import torch

    schema, compression = source["schema"], "gzip" if source["gzip"] else None

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            files = source["files"][worker.id :: workers] if worker else source["files"]
            load = functools.partial(tfrecord.tfrecord_loader, description=TYPES[schema], compression_type=compression)
            rows = itertools.chain.from_iterable(load(file, None) for file in files)
            rows = tfrecord.shuffle_iterator(rows, schemas.SHUFFLE_BUFFER) if shuffle else rows
            while batch := list(itertools.islice(rows, schemas.BATCH_SIZES[schema])):
                columns = _stacked(schema, {name: [row[name] for row in batch] for name in TYPES[schema]})
                yield _decoded(columns) if decodes else columns

    def build():
        for batch in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=workers):
            yield {name: value.numpy() if torch.is_tensor(value) else value for name, value in batch.items()}

    return over_batches(build)


def _parse_by_protobuf(schema, records):
    from aiorecords import Example  # Only protobuf's message class.

    rows = [Example.FromString(record).features.feature for record in records]
    columns = {}
    for name, kind in TYPES[schema].items():
        if kind == "byte":
            columns[name] = [row[name].bytes_list.value[0] for row in rows]
        elif kind == "float":
            columns[name] = np.array([row[name].float_list.value[0] for row in rows], np.float32)
        elif schema == "tokens":
            columns[name] = [np.array(row[name].int64_list.value, np.int64) for row in rows]
        else:
            columns[name] = np.array([row[name].int64_list.value[0] for row in rows], np.int64)
    return _stacked(schema, columns)


def _stacked(schema, columns):
    def stack(name, rows):
        if isinstance(rows, np.ndarray):
            return rows
        if schema == "tokens":
            padded = np.zeros((len(rows), max(map(len, rows))), np.int64)
            for target, row in zip(padded, rows, strict=True):
                target[: len(row)] = row
            return padded
        if name != "image":
            return np.concatenate(rows)
        if schema == "mnist":
            return np.frombuffer(bytearray().join(rows), np.uint8).reshape(len(rows), -1)
        return np.array(rows, object)

    return {name: stack(name, rows) for name, rows in columns.items()}


def _decoded(batch):
    cv2.setNumThreads(0)
    images = [cv2.resize(simplejpeg.decode_jpeg(image), schemas.IMAGE_SIZE) for image in batch["image"]]
    return batch | {"image": np.stack(images)}
