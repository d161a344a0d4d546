"""Very many files, sources or epochs, each of which is tiny."""

import functools
import os
import time

import aiorecords as ar
from integration.servers.install import built_once

from . import schemas
from .ours import import_for
from .trial import Trial

LINKS_PER_FILE = 50_000
MIX_SOURCES = 500
EPOCH_BATCHES = 16


def _linked_shards(count, records):
    def write(folder):
        for number in range(count):
            path = folder / f"train-{number:07}-of-{count}.tfrecord"
            if number % LINKS_PER_FILE:
                os.link(folder / f"train-{number - 1:07}-of-{count}.tfrecord", path)
                continue
            with ar.TFRecordWriter(path) as writer:
                for _ in range(records):
                    writer.write(bytes(200))

    return built_once(f"bench-links-{count}", write)


def first_record(*, count):
    pattern = f"{_linked_shards(count, 4)}/train-*"

    def run():
        with ar.read_tfrecord(pattern, shuffle_files=True, seed=1).partition(3, 8).iterator() as records:
            assert next(records) == bytes(200)
        return {"records": count}

    import_for("disk")
    return Trial(run, None)


def mix_states(*, count):
    sources = [ar.read_tfrecord(path).repeat() for path in sorted(_linked_shards(MIX_SOURCES, 2000).glob("train-*"))]

    def run():
        inside = 0.0
        with ar.mix(sources, seed=1).batch(64).iterator() as batches:
            for _ in range(count):
                next(batches)
                before = time.perf_counter()
                batches.state_dict()
                inside += time.perf_counter() - before
        return {"records": count, "state_ms": 1000 * inside / count}

    return Trial(run, None)


def _later_epochs(dataset, count):
    def run():
        started = time.perf_counter()
        batches = sum(len(list(dataset)) for _ in range(count))
        return {"records": batches // EPOCH_BATCHES, "epoch_seconds": (time.perf_counter() - started) / count}

    list(dataset)
    return Trial(run, None)


def persistent_workers(*, count):
    batches = ar.range(EPOCH_BATCHES).map(schemas.torch_batch, workers=2, persistent_workers=True)
    return _later_epochs(batches, count)


def persistent_loader(*, count):
    import torch

    make = functools.partial(torch.utils.data.DataLoader, batch_size=None, num_workers=2, persistent_workers=True)
    return _later_epochs(make(range(EPOCH_BATCHES), collate_fn=schemas.torch_batch), count)
