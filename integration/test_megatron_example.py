"""docs/examples/megatron_tokens.py, against files that were written from the layout alone."""

import ast
import json
import struct
import tracemalloc

import numpy as np
import pytest

import aiorecords as ar
from tests.support.megatron import EXAMPLE, example, pair, random_sequences, write_pair
from tests.support.pipelines import check_pipeline, plain, until_error
from tests.support.public import public_names

DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16"]


def read(paths, block_bytes=24, **options):
    return ar.extend.read_format(paths, example.MegatronTokens(block_bytes), **options)


def test_it_uses_only_public_names():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    imports = {ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}
    assert {line for line in imports if "aiorecords" in line} == {
        "import aiorecords as ar",
        "from aiorecords import extend, testing",
    }
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    assert not [node.attr for node in attributes if node.attr.startswith("_")]
    ours = [node for node in attributes if ast.unparse(node.value) in ("ar", "extend", "testing")]
    assert ours and {ast.unparse(node).removeprefix("ar.") for node in ours} <= dict(public_names()).keys()


@pytest.mark.parametrize(("code", "dtype"), list(enumerate(DTYPES, 1)))
def test_every_type_of_token(tmp_path, code, dtype):
    expected = write_pair(tmp_path / "a", random_sequences(code, 50, dtype), code=code, multimodal=code % 2)
    assert plain(list(read(tmp_path))) == plain(list(example.read_megatron(tmp_path))) == plain(expected)


@pytest.fixture
def corpus(tmp_path):
    files = [random_sequences(1, 9), [], [np.zeros(0, "uint16")] * 2, random_sequences(2, 6)]
    return [row for number, rows in enumerate(files) for row in write_pair(tmp_path / str(number), rows)]


def test_order_length_skip_and_resume(tmp_path, corpus):
    assert len(read(tmp_path)) == len(corpus)
    check_pipeline(lambda: read(tmp_path), corpus)
    check_pipeline(lambda: read(tmp_path).skip(7).take(6), corpus[7:13])


@pytest.mark.parametrize("even", [False, True])
def test_ranks_share_the_sequences(tmp_path, corpus, even):
    def build(rank):
        return read(tmp_path, shuffle_files=True, seed=1, cycle_length=2).partition(rank, 3, even=even)

    shards = [check_pipeline(lambda rank=rank: build(rank)) for rank in range(3)]
    rest = list(map(plain, corpus))
    for row in (row for shard in shards for row in shard):
        rest.remove(row)
    assert (len(rest), set(map(len, shards))) == (2, {5}) if even else not rest


def test_a_truncated_or_corrupt_file_gives_what_comes_before(tmp_path):
    rows = write_pair(tmp_path / "a", [np.full(4, number, "uint16") for number in range(12)])
    tokens, index = pair(rows)
    (tmp_path / "a.bin").write_bytes(tokens[:-1])
    found, error = until_error(read(tmp_path), ar.CorruptRecordError)
    assert plain(found) == plain(rows[:9]) and "a.bin: records 9 to 11 at byte 72" in str(error)
    (tmp_path / "a.bin").write_bytes(tokens)
    for at in (34 + 4 * 4, 34 + 4 * 12 + 8 * 4):  # The length, and the offset, of sequence 4.
        (tmp_path / "a.idx").write_bytes(index[:at] + b"\x05" + index[at + 1 :])
        found, error = until_error(read(tmp_path), ar.CorruptRecordError)
        assert plain(found) == plain(rows[:3]) and (error.record, error.offset) == (3, 24) and "a.idx" in str(error)
        assert plain(list(read(tmp_path, on_error="skip"))) == plain(rows[:3] + rows[6:])
    huge = index[:18] + struct.pack("<Q", 1 << 62) + index[26:]
    for bad, problem in [(b"PAR1" * 9, "not a Megatron"), (index[:99], "truncated"), (huge, "truncated")]:
        (tmp_path / "a.idx").write_bytes(bad)
        with pytest.raises(ar.CorruptRecordError, match=rf"a\.bin: .*a\.idx.*{problem}"):
            list(read(tmp_path))
    (tmp_path / "a.idx").write_bytes(pair(rows[:5])[1])
    with pytest.raises(ar.IndexMismatchError, match=r"has 96 bytes, but .*a\.idx covers 40"):
        list(read(tmp_path))


def test_a_long_index_is_never_held_whole(tmp_path):
    count = 10_000_000
    with open(tmp_path / "a.idx", "wb") as index, open(tmp_path / "a.bin", "wb") as tokens:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, 2))
        for table in (np.full(count, 2, "<i4"), np.arange(0, 4 * count, 4, "<i8"), np.array([0, count], "<i8")):
            table.tofile(index)
        np.arange(count, dtype="<u4").tofile(tokens)
    dataset = example.read_megatron(tmp_path)
    tracemalloc.start()
    try:
        assert [row.view("<u4").item() for row in dataset.skip(count - 2)] == [count - 2, count - 1]
        assert tracemalloc.get_traced_memory()[1] < 3 * count  # The index has 12 bytes for each.
    finally:
        tracemalloc.stop()
    assert len(dataset) == count


def put_corpus(store, files, count):
    expected = []
    for number in range(files):
        expected += (rows := random_sequences(number, count, longest=400))
        for suffix, data in zip(("bin", "idx"), pair(rows), strict=True):
            store.put(f"{number}.{suffix}", data)
    return expected


@pytest.mark.parametrize("store", ["disk", "http", "s3", "gs"], indirect=True)
def test_stores_and_both_caches(store, tmp_path):
    expected = plain(put_corpus(store, 2, 100))
    paths, options = f"{store.base}/{{0..1}}.bin", {"storage_options": store.storage_options, "cache_dir": tmp_path}
    for is_warm in (False, True):
        with read(paths, 10_000, **options).cache(tmp_path).iterator() as rows:
            assert plain(list(rows)) == expected and bool(rows.stats().cache_miss_bytes) != is_warm
    if store.kind != "disk":
        for name in store.names():
            store.delete(name)
        assert plain(list(read(paths, 10_000, offline=True, **options))) == expected


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_ranks_read_and_resume_through_the_fault_proxy(store, fault_proxy):
    expected, proxy = put_corpus(store, 3, 400), fault_proxy(store, seed=1, fault_rate=0.2, stall_seconds=0.05)
    faulty, found = store.through(proxy), []
    for rank in range(2):
        whole, state = read(faulty.base, 50_000, storage_options=faulty.storage_options), None
        dataset = whole.partition(rank, 2, even=True)
        assert len(dataset) == 600
        for count in (250, 350):
            with dataset.iterator(state) as rows:
                found += [next(rows) for _ in range(count)]
                state = json.loads(json.dumps(rows.state_dict()))
        assert not list(dataset.iterator(state))
    assert plain(found) == plain(expected) and proxy.counts.total() >= 5


def test_a_data_loader_sends_it_to_spawned_workers(tmp_path, corpus):
    from torch.utils.data import DataLoader

    dataset = read(tmp_path).map(lambda row: row.tolist()).to_torch()
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn")
    assert sorted(loader) == sorted(row.tolist() for row in corpus)
