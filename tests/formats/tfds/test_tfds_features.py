"""What each kind of feature decodes to, and what is refused."""

import json
import re
import tracemalloc
import zlib

import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import plain, until_error
from tests.support.tfds_folders import features_dict, image, png, sequence, tensor, write_folder

CLASSES = "tensorflow_datasets.core.features."
GREY = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
DEEP = GREY * np.uint16(10_001)


def read(folder, feature, *rows, **options):
    return ar.read_tfds(write_folder(folder, features_dict(x=feature), {"train": [rows]}), **options)


def old(name, content, **more):
    return {"type": CLASSES + name, "content": content, **more}


def objects(*values):
    return np.fromiter(values, object)


def ragged(values, *splits):
    return ar.Ragged(values, np.array(splits))


CASES = {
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


@pytest.mark.parametrize("name", CASES)
def test_values(tmp_path, name):
    feature, stored, expected = CASES[name]
    found = list(read(tmp_path, feature, stored, stored))
    assert plain(found) == plain([{"x": expected}] * 2)
    assert not isinstance(expected, np.ndarray) or found[0]["x"].flags.writeable


def test_batches_of_optional_values_and_of_sequences(tmp_path):
    (batch,) = read(tmp_path, tensor("int8", optional=True), {"x": 1}, {}, {"x": 3}).batch(3)
    assert plain(batch["x"]) == plain(np.array([1, -128, 3], "int8"))
    (batch,) = read(tmp_path, sequence(tensor("int8")), {"x": [1, 2]}, {"x": 3}).padded_batch(2)
    assert plain(batch["x"]) == plain(np.array([[1, 2], [3, 0]], "int8"))


def test_images_can_stay_encoded(tmp_path):
    feature = features_dict(one=image(2, 3, 1), many=sequence(image(2, 3, 1)))
    (element,) = read(tmp_path, feature, {"x/one": b"a", "x/many": [b"b", b"c"]}, decode_images=False)
    assert plain(element["x"]) == plain({"many": objects(b"b", b"c"), "one": b"a"})


BAD_RECORDS = [
    ("bool", {}, "is missing or empty"),
    ("bool", {"x": [1.0, 2.0]}, "wrong type"),
    ("bool", b"\x0a\x7f", "not a valid Example"),
    ("open size", {"x": [1, 2, 3]}, r"3 values, where features.json gives the shape \(2, None\)"),
    ("optional", {"x": 1}, "1 values"),
    ("bytes", {"x": b"abc"}, "3 bytes"),
    ("bytes", {"x": [b"ab", b"cd"]}, "2 values"),
    ("zlib", {"x": zlib.compress(b"abc")[:-1]}, "truncated"),
    ("zlib", {"x": b"abc"}, "cannot be decompressed"),
    ("stored shape", {"x/value": bytes(6), "x/shape": [-1, 3, 1]}, "does not fit"),
    ("stored shape", {"x/value": bytes(6), "x/shape": [1, 3, 2]}, "does not fit"),
    ("stored shape", {"x/value": b"", "x/shape": [2**62, 2**62, 1]}, "missing or empty"),
    ("frames", {"x": png(GREY[..., 0]).replace(b"IDAT", b"IDAU")}, "cannot be decoded.*decode_images=False"),
    ("deep image", {"x": png(DEEP[..., 0])[:-20]}, "cannot be decoded"),
    ("ragged", {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2, -1]}, "row lengths"),
    ("ragged", {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2**63 - 1] * 2 + [3]}, "row lengths"),
]


@pytest.mark.parametrize(("name", "bad", "message"), BAD_RECORDS, ids=[case[0] for case in BAD_RECORDS])
def test_a_record_that_does_not_fit_comes_after_those_before_it(tmp_path, name, bad, message):
    feature, good, expected = CASES[name]
    found, error = until_error(read(tmp_path, feature, good, bad, good), ar.ParseError)
    assert plain(found) == plain([{"x": expected}])
    assert re.search(f"00000-of-00001: record 1 at byte .*{message}", str(error))
    assert plain(list(ar.read_tfds(tmp_path, on_error="skip"))) == plain([{"x": expected}] * 2)


BOMB = zlib.compress(bytes(8 << 20))


@pytest.mark.parametrize(
    ("feature", "stored", "message"),
    [
        (tensor("int64", 2**30), {"x": 1}, "1 values"),
        (tensor("int64", 2**30, optional=True), {}, "max_record_bytes=1048576"),
        (tensor("uint8", 4, encoding="zlib"), {"x": BOMB}, "more than the 4 bytes"),
        (tensor("uint8", None, encoding="zlib"), {"x": BOMB}, "max_record_bytes"),
        (tensor("uint8", 2**30, 2**20, encoding="zlib"), {"x": BOMB}, "max_record_bytes"),
        (sequence(image(None, None, 1)), {"x": [png(np.zeros((500, 500), "u1"))] * 40}, "max_record_bytes"),
        (image(None, None, 3), {"x": png(np.zeros((1000, 1000), "u1"))}, "1000 by 1000 pixels"),
    ],
)
def test_sizes_are_checked_before_memory_is_taken(tmp_path, feature, stored, message):
    dataset = read(tmp_path, feature, stored, max_record_bytes=1 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(ar.ParseError, match=message):
            list(dataset)
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()


def nested(depth):
    return features_dict(a=nested(depth - 1)) if depth else tensor("int8")


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (nested(40), "limit of 32 levels"),
        (tensor("int8", 2**20, 2**20), "'x': its shape .* is more than a record can hold"),
        (tensor("int8", *[1] * 70), "more than a record can hold"),
        (tensor("int8", -2), "a size must be an integer"),
        (tensor("int8", None, None), "needs an encoding"),
        (sequence(tensor("int8", None)), "needs an encoding"),
        (tensor("object"), "its dtype is 'object'"),
        (tensor("int8", encoding="pickle"), "no encoding 'pickle'"),
        (image(None, None, None, 3), "decode_images=False"),
        (features_dict(**{"a/b": tensor("int8"), "a": features_dict(b=tensor("int8"))}), "the same name"),
        (old("os.system", {}), "only its own code knows how the class 'system' is stored"),
        (features_dict(), "at least one feature"),
        ([], "a feature must be an object"),
    ],
)
def test_invalid_features_are_refused_when_the_pipeline_is_built(tmp_path, feature, message):
    with pytest.raises(ar.ParseError, match=f"features.json: .*{message}"):
        read(tmp_path, feature, {})
