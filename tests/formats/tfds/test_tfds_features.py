"""What each kind of feature decodes to, and what is refused."""

import re
import tracemalloc
import zlib

import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import plain, until_error
from tests.support.tfds_folders import (
    DEEP,
    FEATURE_CASES,
    GREY,
    features_dict,
    image,
    objects,
    old,
    png,
    sequence,
    tensor,
    write_folder,
)


def read(folder, feature, *rows, **options):
    return ar.read_tfds(write_folder(folder, features_dict(x=feature), {"train": [rows]}), **options)


@pytest.mark.parametrize("name", FEATURE_CASES)
def test_values(tmp_path, name):
    feature, stored, expected = FEATURE_CASES[name]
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
    ("deep image", {"x": png(DEEP[..., 0])[:-12]}, "truncated or corrupt PNG"),
    ("ragged", {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2, -1]}, "row lengths"),
    ("ragged", {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2**63 - 1] * 2 + [3]}, "row lengths"),
]


@pytest.mark.parametrize(("name", "bad", "message"), BAD_RECORDS, ids=[case[0] for case in BAD_RECORDS])
def test_a_record_that_does_not_fit_comes_after_those_before_it(tmp_path, name, bad, message):
    feature, good, expected = FEATURE_CASES[name]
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
