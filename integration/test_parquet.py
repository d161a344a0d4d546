"""`read_parquet` against pyarrow on generated files, through a faulty store, and in processes of its own."""

import itertools
import json
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import aiorecords as ar
from integration.servers.proxy import FAULTS
from tests.support.parquet import as_python, ids, parquet_bytes, pyarrow_rows

LEAVES = [
    (pa.int64(), lambda rng: rng.getrandbits(64) - 2**63),
    (pa.uint8(), lambda rng: rng.randrange(256)),
    (pa.float64(), lambda rng: rng.choice([rng.random(), float("nan")])),
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    (pa.string(), lambda rng: "é\0x"[: rng.randrange(4)] * rng.randrange(9)),
    (pa.binary(), lambda rng: rng.randbytes(rng.randrange(5))),
    (pa.timestamp("us"), lambda rng: rng.getrandbits(50)),
]
MEMORY_SCRIPT = """
import json, sys, time, aiorecords as ar
from integration.benchmarks.trial import peak_mb

list(ar.read_parquet(sys.argv[1]))
before, count = peak_mb(), 0
rows = ar.read_parquet(sys.argv[2], storage_options=json.loads(sys.argv[3]))
with rows.batch(int(sys.argv[4])).iterator(memory_bytes=32 << 20) as batches:
    for step, batch in enumerate(batches):
        count += len(batch["x"])
        time.sleep(0.5 * (step == 1))
print(count, peak_mb() - before)
"""
FLIPS_SCRIPT = """
import logging, pathlib, random, sys, aiorecords as ar

logging.disable()
rng, data, folder = random.Random(0), pathlib.Path(sys.argv[1]).read_bytes(), pathlib.Path(sys.argv[2])
for number in range(int(sys.argv[3])):
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
    (folder / f"{number}.parquet").write_bytes(changed)
with ar.read_parquet(folder, on_error="skip", max_skips=None).iterator() as rows:
    print(sum(1 for _ in rows), rows.stats().skips)
"""


def random_type(rng, depth=0):
    """An Arrow type, and a function that makes its values."""
    nulls, choice = rng.choice([0, 0, 0.02, 0.5]), rng.randrange(5 if depth < 3 else 1)
    if choice < 2:
        kind, make = rng.choice(LEAVES)
    elif choice == 2:
        parts = {name: random_type(rng, depth + 1) for name in "ab"}
        kind = pa.struct([(name, part) for name, (part, _) in parts.items()])
        make = lambda rng: {name: part(rng) for name, (_, part) in parts.items()}  # noqa: E731
    else:
        entry, part = random_type(rng, depth + 1)
        lengths = rng.choice([[2], [0, 1, 3]])
        kind = pa.list_(entry) if choice == 3 else pa.map_(pa.int32(), entry)
        make = lambda rng: [part(rng) if choice == 3 else (n, part(rng)) for n in range(rng.choice(lengths))]  # noqa: E731
    return kind, lambda rng: None if rng.random() < nulls else make(rng)


def random_file(seed, count):
    rng = random.Random(seed)
    kinds = [random_type(rng) for _ in range(5)]
    columns = {f"c{at}": pa.array([make(rng) for _ in range(count)], kind) for at, (kind, make) in enumerate(kinds)}
    return parquet_bytes(
        columns,
        compression=["none", "snappy", "gzip", "brotli", "lz4", "zstd"][seed % 6],
        row_group_size=rng.choice([count // 5, count]),
        data_page_size=rng.choice([100, 1 << 20]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=rng.random() < 0.5,
    )


@pytest.mark.parametrize("seed", range(24))
def test_generated_files_give_the_values_that_pyarrow_reads(tmp_path, seed):
    (path := tmp_path / "f").write_bytes(random_file(seed, 300))
    expected = pyarrow_rows(path)
    assert as_python(list(ar.read_parquet(path))) == expected
    assert as_python(list(ar.read_parquet(path).batch(7).unbatch())) == expected


@pytest.mark.parametrize("seed", [0, 6, 7])
def test_changed_bytes_are_skipped_as_corruption_and_never_crash(tmp_path, seed):
    (tmp_path / "good").write_bytes(random_file(seed, 20))
    (tmp_path / "bad").mkdir()
    command = [sys.executable, "-c", FLIPS_SCRIPT, tmp_path / "good", tmp_path / "bad", "300"]
    rows, skips = map(int, subprocess.check_output(command).split())
    assert rows > 1000 and skips > 50


def numbered_file(start, count, **options):
    noise = np.random.default_rng(start).random((4, count))
    return parquet_bytes({"id": np.arange(start, start + count)} | dict(zip("abcd", noise, strict=True)), **options)


def test_every_store_reads_and_counts(store):
    store.put("f.parquet", numbered_file(0, 30_000, row_group_size=4000))
    rows = ar.read_parquet(store.url("f.parquet"), ["id", "c"], storage_options=store.storage_options)
    assert len(rows) == 30_000
    assert [n for rank in range(2) for n in ids(rows.partition(rank, 2))] == list(range(30_000))


@pytest.mark.parametrize("memory_bytes", [None, 2 << 20], ids=["held", "streamed"])
def test_ranks_read_and_resume_through_a_faulty_store(new_store, fault_proxy, memory_bytes):
    store, found = new_store("s3"), []
    for number in range(2):
        store.put(f"part-{number}.parquet", numbered_file(45_000 * number, 45_000, row_group_size=20_000))
    proxy = fault_proxy(
        store, seed=1, fault_rate=0.1 if memory_bytes else 0.2, faults=[name for name in FAULTS if name != "stall"]
    )
    faulty = store.through(proxy)
    for rank in range(3):
        rows = ar.read_parquet(faulty.url("part-*"), storage_options=faulty.storage_options, on_error="skip")
        dataset = rows.partition(rank, 3).batch(1000)
        with dataset.iterator(memory_bytes=memory_bytes) as batches:
            found += itertools.islice(batches, 12)
            state = json.loads(json.dumps(batches.state_dict()))
        found += dataset.iterator(state, memory_bytes=memory_bytes)
    assert np.concatenate([batch["id"] for batch in found]).tolist() == list(range(90_000))
    assert proxy.counts.total() > 0


def large_group(kind):
    """One row group of about 300 MB, its number of rows, and a batch size."""
    rng = np.random.default_rng(0)
    if kind == "numbers":
        return {name: rng.random(10_000_000) for name in "xyzw"}, 10_000_000, 1000
    if kind == "one value repeated":
        return {"x": pa.DictionaryArray.from_arrays(np.zeros(30_000, np.int32), ["a" * 10_000])}, 30_000, 10
    return {"x": [rng.bytes(3_000_000) for _ in range(100)]}, 100, 1


@pytest.mark.parametrize(
    ("kind", "store"),
    [("numbers", "disk"), ("numbers", "http"), ("one value repeated", "disk"), ("long values", "http")],
    indirect=["store"],
)
def test_a_row_group_ten_times_the_budget_streams(tmp_path, store, kind):
    columns, count, batch_size = large_group(kind)
    options = {"compression": "none", "store_schema": False, "write_batch_size": batch_size}
    store.put("large", parquet_bytes(columns, row_group_size=count, **options))
    (tmp_path / "small").write_bytes(parquet_bytes({"x": ["a"], "y": [1]}))
    arguments = tmp_path / "small", store.url("large"), json.dumps(store.storage_options), str(batch_size)
    rows, grown_mb = map(float, subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT, *arguments]).split())
    assert rows == count and grown_mb < 130


def test_a_process_ends_cleanly_with_a_row_group_half_read(new_store):
    store = new_store("http")
    store.put("f", numbered_file(0, 1_000_000))
    script = (
        "import sys, aiorecords as ar; rows = ar.read_parquet(sys.argv[1]).iterator(memory_bytes=8 << 20); next(rows)"
    )
    for _ in range(3):
        ended = subprocess.run([sys.executable, "-c", script, store.url("f")], capture_output=True, timeout=60)
        assert (ended.returncode, ended.stderr) == (0, b"")
