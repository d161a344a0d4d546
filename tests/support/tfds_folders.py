"""Small TFDS folders, made without TFDS. integration/test_tfds.py reads those that TFDS writes."""

import io
import json

import numpy as np
from PIL import Image

import aiorecords as ar
from tests.support.tfrecords import framed


def shape_of(*sizes):
    return {"dimensions": [str(-1 if size is None else size) for size in sizes]}


def tensor(dtype, *sizes, **options):
    return {"tensor": {"shape": shape_of(*sizes), "dtype": dtype, **options}}


def image(*sizes, dtype="uint8"):
    return {"image": {"shape": shape_of(*sizes), "dtype": dtype}}


def sequence(feature, length=-1):
    return {"sequence": {"feature": feature, "length": str(length)}}


def features_dict(**features):
    return {"featuresDict": {"features": features}}


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, "PNG")
    return file.getvalue()


IDS = features_dict(id=tensor("int64"))


def write_folder(folder, features, splits, **about):
    """`splits` has a list of shards for each name, and a shard is a list of records or of what they store."""
    folder.mkdir(parents=True, exist_ok=True)
    listed = [{"name": name, "shardLengths": [str(len(rows)) for rows in shards]} for name, shards in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed, **about}))
    (folder / "features.json").write_text(json.dumps(features))
    for name, shards in splits.items():
        for index, rows in enumerate(shards):
            records = [row if isinstance(row, bytes) else ar.encode_example(row) for row in rows]
            (folder / f"toy-{name}.tfrecord-{index:05}-of-{len(shards):05}").write_bytes(framed(records))
    return folder


def write_ids(folder, **lengths):
    """Splits with shards of these lengths. The ids of the nth count from 100 * n."""
    splits = {}
    for number, (name, counts) in enumerate(lengths.items()):
        ids = iter(range(100 * number, 100 * number + sum(counts)))
        splits[name] = [[{"id": next(ids)} for _ in range(count)] for count in counts]
    return write_folder(folder, IDS, splits)


def edit_json(path, change):
    change(message := json.loads(path.read_text()))
    path.write_text(json.dumps(message))


def ids_of(elements):
    return [int(element["id"]) for element in elements]
