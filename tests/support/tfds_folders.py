"""Small TFDS folders, made without TFDS. integration/test_tfds.py reads those that TFDS writes."""

import io
import json
import zlib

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


CLASSES = "tensorflow_datasets.core.features."
GREY = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
DEEP = GREY * np.uint16(10_001)


def old(name, content, **more):
    return {"type": CLASSES + name, "content": content, **more}


def objects(*values):
    return np.fromiter(values, object)


def ragged(values, *splits):
    return ar.Ragged(values, np.array(splits))


FEATURE_CASES = {
    "bool": (tensor("bool", 2), {"x": [0, 1]}, np.array([False, True])),
    "uint64": (tensor("uint64"), {"x": -1}, np.uint64(2**64 - 1)),
    "float64": (tensor("float64", 1, 1), {"x": 0.5}, np.array([[0.5]])),
    "text": ({"text": {}}, {"x": b"a\0"}, b"a\0"),
    "open size": (tensor("int8", 2, None), {"x": [1, 2, 3, 4]}, np.array([[1, 2], [3, 4]], "int8")),
    "no values": (tensor("int8", 0, 3), {}, np.empty((0, 3), "int8")),
    "optional": (tensor("int16", 2, optional=True), {}, np.array([-32768] * 2, "int16")),
    "bytes": (tensor("int16", 2, encoding="bytes"), {"x": b"\1\0\0\1"}, np.array([1, 256], "int16")),
    "bfloat16": (tensor("bfloat16", encoding="bytes"), {"x": b"\xc0\x3f"}, np.float32(1.5)),
    "zlib": (tensor("uint8", None, encoding="zlib"), {"x": zlib.compress(b"\1\2")}, np.array([1, 2], "uint8")),
    "stored shape": (
        tensor("uint8", None, None, 1, encoding="bytes"),
        {"x/value": GREY.tobytes(), "x/shape": [2, 3, 1]},
        GREY,
    ),
    "image": (image(None, None, 3), {"x": png(GREY[..., 0])}, GREY.repeat(3, 2)),
    "grey and alpha": (image(2, 3, 2), {"x": png(GREY[..., 0])}, np.dstack([GREY, GREY * 0 + 255])),
    "deep grey as colour": (image(2, 3, 3, dtype="uint16"), {"x": png(DEEP[..., 0])}, DEEP.repeat(3, 2)),
    "deep image": (image(2, 3, 1, dtype="uint16"), {"x": png(DEEP[..., 0])}, DEEP),
    "float image": (image(2, 3, 1, dtype="float32"), {"x": png(np.float32(GREY).view("u1"))}, np.float32(GREY)),
    "frames": (sequence(image(2, 3, 1)), {"x": [png(GREY[..., 0])] * 2}, np.stack([GREY] * 2)),
    "no frames": (sequence(image(None, 3, 1)), {}, np.empty((0, 0, 3, 1), "uint8")),
    "unlike frames": (
        sequence(image(None, 3, 1)),
        {"x": [png(GREY[..., 0]), png(GREY[1:, :, 0])]},
        objects(GREY, GREY[1:]),
    ),
    "lazy audio": ({"audio": {"dtype": "int64", "lazyDecode": True}}, {"x": b"RIFF"}, b"RIFF"),
    "steps": (
        sequence(features_dict(a=tensor("int32", 2), b=features_dict())),
        {"x/a": [1, 2]},
        {"a": np.array([[1, 2]], "int32"), "b": {}},
    ),
    "ragged": (
        sequence(sequence(tensor("int64"))),
        {"x/ragged_flat_values": [1, 2, 3], "x/ragged_row_lengths_0": [2, 0, 1]},
        ragged(np.array([1, 2, 3]), 0, 2, 2, 3),
    ),
    "oldest form": (
        old("a.Sequence", {"feature": old("b.Tensor", {"shape": [2], "dtype": "int8"}), "length": None}),
        {"x": [1, 2]},
        np.array([[1, 2]], "int8"),
    ),
    "oldest form with a feature named features": (
        old("a.FeaturesDict", {"features": old("b.ClassLabel", {"num_classes": 3})}),
        {"x/features": 2},
        {"features": np.int64(2)},
    ),
    "content as text": (
        old("mine.Pair", json.dumps({"features": {"a": {"text": {}}}}), proto_cls="tensorflow_datasets.FeaturesDict"),
        {"x/a": b"b"},
        {"a": b"b"},
    ),
    "jsonFeature": (
        {"pythonClassName": CLASSES + "a.Text", "jsonFeature": {"json": '{"use_encoder": true}'}},
        {"x": [4, 5]},
        np.array([4, 5]),
    ),
}
"""A feature named x, what a record stores for it, and its value."""
