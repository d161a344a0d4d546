"""A folder of scalars and small tensors, prepared by TFDS. Run as a program, this module writes it."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from integration.frameworks.offline import import_tfds, run_offline
from integration.servers.install import built_once

from .. import data, values

NAME = "small"


class TfdsData(data.Data):
    def files(self, copies=1):
        """The shards of a folder that has each of the prepared ones `copies` times."""
        original = built_once(f"{data.FOLDER}/{self.name}", self._write) / NAME / "1.0.0"

        def link(folder):
            shards = sorted(original.glob("*.tfrecord-*")) * copies
            for number, shard in enumerate(shards):
                os.link(shard, folder / f"{NAME}-train.tfrecord-{number:05}-of-{len(shards):05}")
            about = json.loads((original / "dataset_info.json").read_text())
            (split,) = about["splits"]
            split.update(shardLengths=split["shardLengths"] * copies, numBytes=str(int(split["numBytes"]) * copies))
            (folder / "dataset_info.json").write_text(json.dumps(about))
            shutil.copy(original / "features.json", folder)

        return sorted(built_once(f"{data.FOLDER}/{self.name}-x{copies}", link).glob("*.tfrecord-*"))

    def _write(self, folder):
        print(f"Writing the {self.name} data.", flush=True)
        run_offline("-m", __name__, folder)


def _columns(random, ids):
    count = len(ids)
    return {
        "id": ids,
        "label": random.integers(10, size=count),
        "age": random.integers(100, size=count, dtype=np.int32),
        "is_new": random.random(count) < 0.5,
        "weight": random.random(count, np.float32),
        "reward": random.random(count, np.float32),
        "action": random.random((count, 7), np.float32),
        "pose": random.random((count, 4, 4), np.float32),
        "tokens": random.integers(30_000, size=(count, 16), dtype=np.int32),
    }


FOLDER = TfdsData("tfds", "tfds", _columns, 2, 10_000)


def _prepare(folder):
    tfds = import_tfds()
    columns = FOLDER.columns(np.random.default_rng(data.SEED), np.arange(FOLDER.records))
    features = {
        name: tfds.features.Tensor(shape=each.shape[1:], dtype=each.dtype.type) for name, each in columns.items()
    }
    examples = [(row, {name: column[row] for name, column in columns.items()}) for row in range(FOLDER.records)]
    tfds.dataset_builders.store_as_tfds_dataset(
        NAME,
        "1.0.0",
        tfds.features.FeaturesDict(features | {"label": tfds.features.ClassLabel(num_classes=10)}),
        {"train": examples},
        data_dir=folder,
        download_config=tfds.download.DownloadConfig(num_shards=FOLDER.shards, try_download_gcs=False),
    )
    (folder / "summary.json").write_text(json.dumps({"checksum": values.checksum([columns])}))


if __name__ == "__main__":
    _prepare(Path(sys.argv[1]))
