"""The benchmarks' files: made from a seed, written by TensorFlow and the csv module, and kept in the scratch folder.

Each set records a summary of the values that went into it, against which every reader is checked.
"""

import csv
import dataclasses
import functools
import json
import os
from collections.abc import Callable

import numpy as np

from integration.servers.install import built_once

from . import values
from .schemas import CSV, STRINGS, tabular_columns

# Change this with anything below, or files made earlier are taken for current.
FOLDER = "bench-data-1"
SEED = 7
FRAME_BYTES = 16
DISTINCT_PHOTOS = 256


@dataclasses.dataclass(frozen=True)
class Data:
    name: str
    schema: str
    columns: Callable
    shards: int
    shard_records: int
    suffix: str = ".tfrecord"
    write: Callable | None = None  # Writes a shard's columns to a path. It returns what they read as, if that differs.

    @property
    def records(self):
        return self.shards * self.shard_records

    def files(self, copies=1):
        """The shards, `copies` times over. Copies are hard links, so they cost neither disk nor page cache."""
        original = built_once(f"{FOLDER}/{self.name}", self._write)

        def link(folder):
            for copy in range(copies):
                for file in original.glob("part-*"):
                    os.link(file, folder / f"{copy:03}-{file.name}")

        return sorted(built_once(f"{FOLDER}/{self.name}-x{copies}", link).glob(f"*{self.suffix}"))

    def summary(self, kind):
        return json.loads((built_once(f"{FOLDER}/{self.name}", self._write) / "summary.json").read_text())[kind]

    def _write(self, folder):
        print(f"Writing the {self.name} data.", flush=True)
        checksum = 0
        for shard in range(self.shards):
            ids = np.arange(self.shard_records) + shard * self.shard_records
            columns = self.columns(np.random.default_rng([SEED, shard]), ids)
            write = self.write or (_write_csv if self.schema == "csv" else _write_examples)
            checksum += values.checksum([write(folder / f"part-{shard:05}{self.suffix}", columns) or columns])
        summary = {"checksum": checksum % 2**64}
        if self is PHOTOS_TO_DECODE:
            pixels = [_photo(label % DISTINCT_PHOTOS)[0] for label in range(self.records)]
            summary["thumbnails"] = values.thumbnails(
                [{"image": pixels, "label": np.arange(self.records)}], size=(375, 500)
            )
        (folder / "summary.json").write_text(json.dumps(summary))


def _tabular(random, ids):
    return tabular_columns(random, len(ids))


def _wide(random, ids):
    return {f"{name}_{copy}": column for copy in range(10) for name, column in _tabular(random, ids).items()}


def _strings(random, ids):
    """Hashed categories of 8 characters, as in click logs, from vocabularies of ten to a billion."""
    numbers = (random.integers(10 ** (1 + index % 9), size=len(ids)) for index in range(len(STRINGS)))
    texts = ([b"%08x" % (number * 0x9E3779B1 % 2**32) for number in column.tolist()] for column in numbers)
    return {name: np.array(column, object) for name, column in zip(STRINGS, texts, strict=True)}


def _mnist(random, ids):
    image = random.integers(256, size=(len(ids), 784), dtype=np.uint8)
    return {"image": image, "label": random.integers(10, size=len(ids)), "id": ids}


def _tokens(random, ids):
    tokens = random.integers(1, 50_000, size=(len(ids), 1023))
    tokens[np.arange(1023) >= random.integers(128, 1024, size=(len(ids), 1))] = 0
    return {"tokens": tokens}


def _photos(random, ids):
    return {"image": np.array([_photo(label % DISTINCT_PHOTOS)[1] for label in ids.tolist()], object), "label": ids}


@functools.cache
def _photo(number):
    """The pixels and the JPEG of smooth colours under as much grain as makes 90 KB."""
    import tensorflow as tf

    random = np.random.default_rng([SEED, number])
    smooth = tf.image.resize(random.uniform(40, 215, (6, 8, 3)), (375, 500), "bicubic").numpy()
    pixels = (smooth + random.normal(0, 15.2, (375, 500, 1))).clip(0, 255).astype(np.uint8)
    return pixels, tf.io.encode_jpeg(pixels, quality=90).numpy()


def _table(random, ids):
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(random.choice(letters, random.integers(4, 13))) for _ in range(5000)], object)
    columns = {"id": ids}
    for name, dtype in CSV.items():
        if dtype == "float32":
            columns[name] = (random.integers(-999_999, 999_999, len(ids)) / 10_000).astype(np.float32)
        elif dtype == "str":
            columns[name] = random.choice(words, len(ids))
    return columns


def _write_csv(path, columns):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(map(str, column) for column in columns.values()), strict=True))


def _write_examples(path, columns):
    import tensorflow as tf

    compressed = path.suffix == ".gz"
    index, offset = [], 0
    with tf.io.TFRecordWriter(str(path), "GZIP" if compressed else None) as writer:
        for row in zip(*columns.values(), strict=True):
            example = tf.train.Example()
            for name, value in zip(columns, row, strict=True):
                _set_feature(example.features.feature[name], value)
            record = example.SerializeToString(deterministic=True)
            writer.write(record)
            index.append(f"{offset} {len(record) + FRAME_BYTES}\n")
            offset += len(record) + FRAME_BYTES
    if not compressed:
        path.with_name(f"{path.name}.tfindex").write_text("".join(index))


def _set_feature(feature, value):
    if isinstance(value, bytes) or value.dtype == np.uint8:
        feature.bytes_list.value.append(bytes(value))
    elif value.ndim:
        feature.int64_list.value.extend(value[value != 0].tolist())  # Zeros are padding.
    elif value.dtype == np.float32:
        feature.float_list.value.append(value)
    else:
        feature.int64_list.value.append(value)


# The local sets are about 100 MB each, which is more than a processor's cache holds.
TABULAR = Data("tabular", "tabular", _tabular, 8, 16_384)
TABULAR_GZIP = Data("tabular-gzip", "tabular", _tabular, 8, 16_384, ".tfrecord.gz")
TABULAR_LONG = Data("tabular-long", "tabular", _tabular, 1, 163_840)
TABULAR_WIDE = Data("tabular-wide", "wide", _wide, 1, 16_384)
# For peers that would take minutes over the whole set.
TABULAR_SHORT = Data("tabular-short", "tabular", _tabular, 2, 16_384)
TABULAR_SHORT_GZIP = Data("tabular-short-gzip", "tabular", _tabular, 2, 16_384, ".tfrecord.gz")
MNIST = Data("mnist", "mnist", _mnist, 8, 16_384)
TOKENS = Data("tokens", "tokens", _tokens, 8, 8192)
TABLE = Data("table", "csv", _table, 8, 131_072, ".csv")
TABLE_SHORT = Data("table-short", "csv", _table, 1, 131_072, ".csv")
STRING_FEATURES = Data("strings", "strings", _strings, 8, 16_384)
SMALL_SHARDS = Data("small-shards", "tabular", _tabular, 256, 340)
PHOTOS = Data("photos", "jpeg", _photos, 8, 1000)
PHOTOS_TO_DECODE = Data("photos-to-decode", "jpeg", _photos, 4, 64)
PHOTOS_ONE_SHARD = Data("photos-one-shard", "jpeg", _photos, 1, 8000)
PHOTOS_TENTH_SHARD = Data("photos-tenth-shard", "jpeg", _photos, 1, 800)
