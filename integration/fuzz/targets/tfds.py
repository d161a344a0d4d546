"""A TFDS folder's parts: split expressions, metadata, records, and images with their checksums made good."""

import contextlib
import io
import json
import struct
import zlib

import numpy as np
from PIL import Image

import aiorecords as ar
from aiorecords.formats.tfds.dataset_info import parse_dataset_info
from aiorecords.formats.tfds.decode import TfdsDecoder
from aiorecords.formats.tfds.features import parse_class_names, parse_features
from aiorecords.formats.tfds.images import TfdsImageDecoder
from aiorecords.formats.tfds.messages import InvalidTfds, parse_message
from aiorecords.formats.tfds.splits import parse_split, resolve_split
from aiorecords.storage.names.patterns import expand_names, has_wildcard
from aiorecords.values import nested
from integration.fuzz.harness import SEPARATOR, controls, guarded_records, pick
from tests.support.tfds_folders import FEATURE_CASES, features_dict, png

SPLITS = {"train": (3, 0, 5, 2), "test": (7,), "none": ()}
MAX_BYTES = 1 << 16
FEATURES = [json.dumps(features_dict(x=feature)).encode() for feature, _, _ in FEATURE_CASES.values()]


def seeds():
    for split in ("train[:75%]+test", "train[-3:1_0]", "train[1shard:-1shard] + all", "test[12.5:50%]+train[2shard]"):
        yield b"\0\0" + split.encode()
    split = {"name": "train", "shardLengths": ["1", 2], "filepathTemplate": "{SPLIT}/{DATASET}-{SHARD_X_OF_Y}"}
    yield b"\1\0" + json.dumps({"name": "a", "alternativeFileFormats": ["b"], "splits": [split]}).encode()
    for number, (_, stored, _) in enumerate(FEATURE_CASES.values()):
        record = ar.encode_example(stored)
        yield b"\2\0" + SEPARATOR.join([FEATURES[number], record])
        yield bytes([3, number]) + SEPARATOR.join([record] * 2)
    for number, shape in enumerate([(2, 3), (2, 3, 2), (2, 3, 3), (2, 3, 4)]):
        yield bytes([4, number]) + png(np.ones(shape, np.uint8))
    yield b"\4\5" + png(np.ones((2, 3), np.uint16))


def check(data):
    mode, choice, body = controls(data, 2)
    with contextlib.suppress(InvalidTfds):
        pick([_check_split, _check_info, _check_features, _check_records, _check_image], mode)(body, choice)


def _check_split(body, _):
    try:
        slices = resolve_split(parse_split(body.decode(errors="replace")), SPLITS, "folder")
    except ar.ArgumentError:
        return
    for each in slices:
        lengths = SPLITS[each.name]
        found = [sum(lengths[:index]) + row for index, rows in each.shards(lengths) for row in rows]
        assert found == list(each.records) != []
        assert resolve_split(parse_split(str(each)), SPLITS, "folder") == [each]


def _check_info(body, _):
    assert all(parse_class_names(body))
    info = parse_dataset_info(parse_message(body))
    for split, (lengths, _) in info.splits.items():
        names = [info.shard_name(split, index, "tfrecord") for index in range(len(lengths))]
        assert len(set(names)) == len(names)
        for name in names:
            assert not {"", ".", ".."} & set(name.split("/"))
            assert not has_wildcard(name) and list(expand_names(f"/a/{name}")) == [f"/a/{name}"]


def _check_records(body, choice):
    _check_features(pick(FEATURES, choice) + SEPARATOR + body, choice // 128)


def _check_features(body, choice):
    """Records decode together as they do alone."""
    features, *records = body.split(SEPARATOR, 4)
    tree = parse_features(parse_message(features))
    assert not any("/" in leaf.labels_file for leaf in tree.leaves)
    decoder = TfdsDecoder(tree, not choice % 2, MAX_BYTES)
    items, error = decoder.decode(guarded_records(records))
    alone = [decoder.decode(guarded_records([record])) for record in records]
    assert list(map(_exact, items.tolist())) == [_exact(each.items.tolist()[0]) for each in alone[: len(items)]]
    if error is None:
        assert len(items) or not records
    else:
        assert isinstance(error, ar.ParseError) and str(error) == str(alone[len(items)].error)


def _exact(value):
    if isinstance(value, dict):
        return nested.map_leaves(_exact, value)
    if isinstance(value, ar.Ragged):
        return list(map(_exact, value))
    if isinstance(value, bytes):
        return value
    return value.shape, value.dtype, list(map(_exact, value.flat)) if value.dtype == object else value.tobytes()


def _check_image(body, choice):
    """Pillow is the oracle for the pixels of a PNG that needs no conversion."""
    data, at = bytearray(body), 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        struct.pack_into(">I", data, end, zlib.crc32(data[at + 4 : end]))
        at = end + 4
    dtype, channels = pick(["uint8", "uint16", "float32"], choice // 5), choice % 5
    pixels = TfdsImageDecoder(dtype, channels, MAX_BYTES).decode(bytes(data))
    assert pixels.dtype == dtype and pixels.nbytes <= MAX_BYTES
    assert pixels.shape[2] == (1 if dtype == "float32" else channels or pixels.shape[2])
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG"])
        expected = np.atleast_3d(np.asarray(image))
    except Exception:
        return  # It also refuses chunks that have no bearing on the pixels.
    if image.mode != "P" and (expected.dtype, expected.shape) == (pixels.dtype, pixels.shape):
        assert np.array_equal(pixels, expected)
