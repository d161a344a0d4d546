"""WebDataset shards, written by webdataset's own writer."""

import json

import numpy as np

from . import data, values


class TarData(data.Data):
    def _write(self, folder):
        from webdataset import TarWriter

        print(f"Writing the {self.name} data.", flush=True)
        checksum = 0
        for shard in range(self.shards):
            ids = np.arange(self.shard_records) + shard * self.shard_records
            columns = self.columns(np.random.default_rng([data.SEED, shard]), ids)
            with (folder / f"part-{shard:05}.tar").open("wb") as file, TarWriter(file) as writer:
                for row in zip(*columns.values(), strict=True):
                    writer.write(dict(zip(columns, row, strict=True)))
            checksum += values.checksum([columns])
        (folder / "summary.json").write_text(json.dumps({"checksum": checksum % 2**64}))


def _samples(random, ids):
    """Neither side decodes the images, so random bytes stand for them."""
    columns = {
        "__key__": [f"{number:09}" for number in ids.tolist()],
        "jpg": [random.bytes(size) for size in random.integers(15_000, 25_000, len(ids)).tolist()],
        "cls": [b"%d" % label for label in random.integers(1000, size=len(ids)).tolist()],
        "json": [json.dumps({"id": number, "width": 256, "height": 256}).encode() for number in ids.tolist()],
    }
    return {name: np.array(column, object) for name, column in columns.items()}


SHARDS = TarData("tar", "tar", _samples, 2, 2000, ".tar")
