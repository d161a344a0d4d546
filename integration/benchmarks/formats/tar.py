"""Shards from webdataset's own writer, and both sides. Each gives a Python loop one dict of bytes for each sample."""

import json

import numpy as np

from .. import data
from ..trial import Trial, over_elements

FIELDS = ("__key__", "jpg", "cls", "json")
TRANSFER_SAMPLES = 256


def _write(path, columns):
    from webdataset import TarWriter

    with path.open("wb") as file, TarWriter(file) as writer:
        for row in zip(*columns.values(), strict=True):
            writer.write(dict(zip(columns, row, strict=True)))


def _samples(random, ids):
    """Neither side decodes the images, so random bytes stand for them."""
    columns = {
        "__key__": [f"{number:09}" for number in ids.tolist()],
        "jpg": [random.bytes(size) for size in random.integers(15_000, 25_000, len(ids)).tolist()],
        "cls": [b"%d" % label for label in random.integers(1000, size=len(ids)).tolist()],
        "json": [json.dumps({"id": number, "width": 256, "height": 256}).encode() for number in ids.tolist()],
    }
    return {name: np.array(column, object) for name, column in columns.items()}


SHARDS = data.Data("tar", "tar", _samples, 2, 2000, ".tar", _write)


def ours(*, source):
    import aiorecords as ar

    from ..ours import import_for

    import_for(source["store"])
    return _over_samples(lambda: ar.read_webdataset(source["paths"], storage_options=source["storage_options"]))


def with_webdataset(*, source, workers):
    """Without the stages that `WebDataset` adds. Workers send samples in lists, which is faster than one by one."""
    import webdataset as wds
    from torch.utils.data import DataLoader

    def build():
        samples = wds.DataPipeline(wds.SimpleShardList(source["files"]), wds.split_by_worker, wds.tarfile_to_samples())
        if not workers:
            return samples
        loader = DataLoader(samples, TRANSFER_SAMPLES, num_workers=workers, collate_fn=list)
        return (sample for transfer in loader for sample in transfer)

    return _over_samples(build)


def _over_samples(build):
    def batches():
        return ({field: np.array([sample[field]], object) for field in FIELDS} for sample in build())

    return Trial(over_elements(build).run, batches)
