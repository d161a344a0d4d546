"""Both sides of the tar rows. Each gives a Python loop one dict of bytes for each sample."""

import numpy as np

from .trial import Trial, over_elements

FIELDS = ("__key__", "jpg", "cls", "json")
TRANSFER_SAMPLES = 256


def ours(*, source):
    import aiorecords as ar

    from .ours import import_for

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
