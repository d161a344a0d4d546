"""Images of different sizes, stored with their shapes and restored."""

import tempfile

import numpy as np

import aiorecords as ar

FEATURES = {"pixels": ar.FixedLenFeature((), "bytes"), "shape": ar.FixedLenFeature((3,), "int64")}


def restore(example):
    return ar.decode_raw(example["pixels"], "uint8").reshape(example["shape"])


rng = np.random.default_rng(0)
images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in [(30, 40, 3), (8, 8, 1), (64, 17, 4)]]

with tempfile.TemporaryDirectory() as folder:
    with ar.TFRecordWriter(f"{folder}/images.tfrecord") as writer:
        for image in images:
            writer.write({"pixels": image.tobytes(), "shape": image.shape})

    restored = list(ar.read_tfrecord(f"{folder}/images.tfrecord").parse_example(FEATURES).map(restore))

assert all(np.array_equal(before, after) for before, after in zip(images, restored, strict=True))
