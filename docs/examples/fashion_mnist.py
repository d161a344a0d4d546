"""Read Fashion-MNIST's fixed-length files, write them to TFRecord shards, and read those back.

Usage: python fashion_mnist.py FOLDER, where FOLDER has the dataset's four .gz files.
"""

import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np

import aiorecords as ar

folder = Path(sys.argv[1])
images_file, labels_file = folder / "train-images-idx3-ubyte.gz", folder / "train-labels-idx1-ubyte.gz"

images = ar.read_fixed(images_file, 28 * 28, header_bytes=16).batch(1000)
labels = ar.read_fixed(labels_file, 1, header_bytes=8).batch(1000).map(lambda batch: ar.decode_raw(batch, "uint8"))

with tempfile.TemporaryDirectory() as scratch:
    columns = ar.zip({"image": images, "label": labels})
    shards = ar.write_tfrecords(columns, f"{scratch}/train", shard_bytes=10_000_000, batched=True)

    features = {"image": ar.RawFeature((28, 28), "uint8"), "label": ar.FixedLenFeature((), "int64")}
    (everything,) = ar.read_tfrecord(shards).batch(60_000).parse_example(features)

assert len(shards) > 1
assert everything["image"].tobytes() == gzip.decompress(images_file.read_bytes())[16:]
assert everything["label"].astype(np.uint8).tobytes() == gzip.decompress(labels_file.read_bytes())[8:]
