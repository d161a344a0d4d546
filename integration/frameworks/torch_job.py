"""One rank of a DDP job. For each way to set it up, it writes the ids that it trained on in each epoch."""

import json
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import aiorecords as ar
from integration.frameworks.support import ID


def train(dataset, *, joins=False, **loader_options):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loader = DataLoader(dataset, batch_size=None, **loader_options)
    epochs = []
    for _ in range(2):
        epochs.append([])
        with model.join(enable=joins):
            for batch in loader:
                model(batch["id"][:, None].float()).sum().backward()
                epochs[-1].append(batch["id"].tolist())
    return epochs


def main(pattern, results):
    def records():
        return ar.read_tfrecord(pattern, shuffle_files=True, cache_dir=results / "cache").shuffle(20)

    def batches(ds):
        return ds.batch(8).parse_example(ID)

    before_the_group = batches(records()).to_torch(even=False)
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=120))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches(records()).to_torch()
        batches(records()).to_torch(even=True)
        batches(records()).repeat().to_torch()
    report = {
        "warnings": [str(warning.message) for warning in caught],
        "automatic": train(before_the_group, joins=True, num_workers=2),
        "partitioned": train(batches(records().partition()).to_torch(even=False), joins=True),
        "even": train(batches(records()).to_torch(even=True), num_workers=2, persistent_workers=True),
        "padded": train(batches(records().partition(even="pad")).to_torch(), num_workers=2),
    }
    (results / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
