"""Random access to every store, and as the source of PyTorch's and grain's loaders."""

import itertools
import random
import subprocess
import sys

import pytest

import aiorecords as ar
from tests.support.tfrecords import framed

RECORDS = [b"%d:" % number + random.Random(number).randbytes(number % 7 * 300) for number in range(300)]


def put_shards(store):
    """Three shards with indexes named as the `tfrecord` package names them, and their URLs."""
    urls = []
    for shard in range(3):
        records = RECORDS[shard * 100 : shard * 100 + 100]
        sizes = [len(record) + 16 for record in records]
        lines = [f"{end - size} {size}\n" for end, size in zip(itertools.accumulate(sizes), sizes, strict=True)]
        store.put(f"{shard}.tfindex", "".join(lines).encode())
        urls.append(store.put(f"{shard}.tfrecord", framed(records)))
    return urls


def test_every_store_gives_the_same_records_and_order(store, new_store):
    urls, options = put_shards(store), {"storage_options": store.storage_options}
    paths = urls if store.kind == "http" else store.base
    expected = list(ar.read_tfrecord(put_shards(new_store("disk")), global_shuffle=True, seed=1))
    assert sorted(expected) == sorted(RECORDS)
    assert list(ar.read_tfrecord(paths, global_shuffle=True, seed=1, **options)) == expected
    assert len(ar.read_tfrecord(paths, **options)) == 300
    with ar.TFRecordSource(paths, **options) as source:
        assert (len(source), source[-1], source[::-17]) == (300, RECORDS[-1], RECORDS[::-17])
        store.put("2.tfrecord", framed(RECORDS[:199:-1]) + framed([b""]))
        with pytest.raises(ar.SourceChangedError):
            source[250]


def test_a_global_shuffle_rides_out_faults(new_store, fault_proxy):
    store = new_store("http")
    urls = put_shards(store)
    proxy = fault_proxy(store, seed=1, fault_rate=0.2, faults=("reset", "cut", "503"))
    faulty = [store.through(proxy).url(f"{shard}.tfrecord") for shard in range(3)]
    got, expected = (list(ar.read_tfrecord(paths, global_shuffle=True, seed=1).repeat(8)) for paths in (faulty, urls))
    assert got == expected
    assert proxy.counts


TORCH = """
import sys, torch, aiorecords as ar

if __name__ == "__main__":
    source = ar.TFRecordSource(sys.argv[1:])
    expected = sorted(source)  # So the parent has open files or connections when it forks.
    for workers, context in [(0, None), (2, "fork"), (1, "spawn")]:
        loader = torch.utils.data.DataLoader(
            source, batch_size=32, shuffle=True, num_workers=workers, multiprocessing_context=context
        )
        print(sorted(record for batch in loader for record in batch) == expected == sorted(source), len(expected))
"""

GRAIN = """
import sys, grain, aiorecords as ar
from absl import flags

if __name__ == "__main__":
    flags.FLAGS(sys.argv[:1])
    source = ar.TFRecordSource(sys.argv[1:])
    expected = sorted(source)
    print(sorted(grain.MapDataset.source(source).shuffle(1).to_iter_dataset()) == expected, len(expected))

    def loader(workers):
        sampler = grain.samplers.IndexSampler(len(source), shuffle=True, num_epochs=1, seed=1)
        return grain.DataLoader(data_source=ar.TFRecordSource(sys.argv[1:]), sampler=sampler, worker_count=workers)

    print(sorted(loader(1)) == expected, len(expected))
    first, second = iter(loader(0)), iter(loader(0))
    head = [next(first) for _ in range(10)]
    second.set_state(first.get_state())
    print(sorted(head + list(second)) == expected, len(expected))
"""


@pytest.mark.parametrize("script", [TORCH, GRAIN], ids=["torch", "grain"])
@pytest.mark.parametrize("store", ["disk", "http"], indirect=True)
def test_it_is_a_map_style_source(store, script, tmp_path):
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, tmp_path / "train.py", *put_shards(store)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "True 300\n" * 3), result.stderr
    assert "aiorecords" not in result.stderr
