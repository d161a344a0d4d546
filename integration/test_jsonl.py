"""`read_jsonl` against Python's `json` on large files, through a faulty store, and within its memory budget."""

import gzip
import itertools
import json
import random
import struct
import subprocess
import sys

import pytest

import aiorecords as ar
from aiorecords.formats.jsonl.format import JsonlFormat
from aiorecords.formats.protocols import SplitterState
from integration.servers.proxy import FAULTS
from tests.support.jsonl import python_rows
from tests.support.pipelines import until_error
from tests.support.tfrecords import COMPRESSORS, flipped

CHARACTERS = 'ab "\\/\n\r\t\0\x7f\x85é\u2028語\ufeff😀'
MEMORY_SCRIPT = """
import sys, time, msgspec, aiorecords as ar
from integration.benchmarks.trial import peak_mb

list(ar.read_jsonl(sys.argv[1]).take(1))
before = peak_mb()
with ar.read_jsonl([sys.argv[2]] * 4, cycle_length=int(sys.argv[3])).iterator(memory_bytes=48 << 20) as rows:
    for count, _ in enumerate(rows, 1):
        time.sleep(0.02 * (count % 500 == 0))
print(count, peak_mb() - before, rows.stats().peak_memory_bytes / 1e6)
"""


def random_value(rng, depth=0):
    match rng.randrange(7 if depth < 4 else 5):
        case 0:
            return rng.choice([None, True, False, -0.0, float("nan"), float("-inf"), "\ud800"])
        case 1:
            return rng.randint(-(limit := 10 ** rng.randrange(24)), limit)
        case 2:
            return struct.unpack("d", rng.randbytes(8))[0]
        case 3 | 4:
            return "".join(rng.choices(CHARACTERS, k=rng.randrange(40)))
        case 5:
            return [random_value(rng, depth + 1) for _ in range(rng.randrange(5))]
    return {rng.choice(CHARACTERS): random_value(rng, depth + 1) for _ in range(rng.randrange(5))}


@pytest.fixture(scope="module")
def generated():
    """Large enough to be divided by byte range."""
    rng, lines = random.Random(0), []
    for number in range(15_000):
        line = json.dumps({"id": number, "value": random_value(rng)}, ensure_ascii=rng.random() < 0.5)
        lines.append(line.encode(errors="backslashreplace") + rng.choice([b"\n", b"\r\n", b"\n\n"]))
    data = b"".join(lines)
    assert len(data) > 1 << 20
    return data, [repr(json.loads(line)) for line in lines]


def test_the_public_sample(samples):
    path = samples / "jsonl/gsm8k_test.jsonl"
    expected = list(map(json.loads, path.read_bytes().splitlines()))
    assert list(ar.read_jsonl(path)) == expected
    assert list(ar.read_jsonl(path, ["answer"])) == [{"answer": row["answer"]} for row in expected]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_generated_values_in_every_compression(tmp_path, generated, compression):
    data, expected = generated
    (tmp_path / "f").write_bytes(COMPRESSORS[compression](data))
    assert list(map(repr, ar.read_jsonl(tmp_path / "f"))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_ranks_divide_one_file_by_byte_range(tmp_path, generated, encoding):
    data, expected = generated
    (tmp_path / "f").write_bytes(data.decode().encode(encoding))
    shards = [list(map(repr, ar.read_jsonl(tmp_path / "f").partition(rank, 3))) for rank in range(3)]
    assert list(itertools.chain(*shards)) == expected
    assert min(map(len, shards)) > len(expected) / 4


def test_each_value_by_itself(generated):
    """A line with NaN has its neighbours parsed by `json`, so only this shows what the fast parser makes of them."""
    data, expected = generated
    rows = JsonlFormat().splitter("f", SplitterState(), None).feed(memoryview(data)).items
    assert [repr(*rows.slice(row, row + 1).tolist()) for row in range(len(rows))] == expected


def test_workers_get_the_values_after_a_mix_and_a_shuffle(tmp_path, generated):
    data, expected = generated
    (tmp_path / "f").write_bytes(data)
    mixed = ar.mix([ar.read_jsonl(tmp_path / "f")] * 2, seed=1).shuffle(1000, seed=1)
    assert sorted(mixed.map(repr, workers=2)) == sorted(expected * 2)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_truncated_compressed_file_gives_its_whole_rows_and_then_an_error(tmp_path, generated, compression):
    data, expected = generated
    stored = COMPRESSORS[compression](data)
    (tmp_path / "f").write_bytes(stored[: len(stored) // 2])
    rows, error = until_error(ar.read_jsonl(tmp_path / "f"), ar.CorruptRecordError)
    assert list(map(repr, rows)) == expected[: len(rows)] and len(rows) > len(expected) / 3
    assert (error.url, error.record) == (str(tmp_path / "f"), len(rows))


def test_flipped_bits_lose_only_the_lines_that_json_refuses(tmp_path, generated):
    rng, data = random.Random(1), generated[0]
    for _ in range(500):
        data = flipped(data, rng.randrange(100, len(data)), 1 << rng.randrange(8))
    (tmp_path / "f").write_bytes(data)
    expected, bad_lines = python_rows(data)
    with ar.read_jsonl(tmp_path / "f", on_error="skip").iterator() as rows:
        assert list(map(repr, rows)) == list(map(repr, expected))
        assert rows.stats().skips == len(bad_lines) > 100


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_no_rank_gets_rows_out_of_one_large_array(tmp_path, indent):
    (tmp_path / "f").write_text(json.dumps([{"id": n, "tags": ["a", "b"]} for n in range(40_000)], indent=indent))
    for rank in range(3):
        with pytest.raises(ar.ParseError, match="one JSON array"):
            list(ar.read_jsonl(tmp_path / "f").partition(rank, 3))
        with ar.read_jsonl(tmp_path / "f", on_error="skip").partition(rank, 3).iterator() as rows:
            assert (list(rows), rows.stats().skips) == ([], 1)


def test_ranks_read_and_resume_through_a_faulty_store(new_store, fault_proxy, generated):
    data, expected = generated
    store = new_store("s3")
    for number in range(2):
        store.put(f"part-{number}.jsonl", data)
    store.put("part-2.jsonl.gz", gzip.compress(data, 1))
    proxy = fault_proxy(store, seed=1, fault_rate=0.2, faults=[name for name in FAULTS if name != "stall"])
    faulty, found = store.through(proxy), []
    for rank in range(3):
        dataset = ar.read_jsonl(faulty.url("part-*"), storage_options=faulty.storage_options).partition(rank, 3)
        with dataset.iterator() as rows:
            found += itertools.islice(rows, 5000)
            state = json.loads(json.dumps(rows.state_dict()))
        found += dataset.iterator(state)
    assert sorted(map(repr, found)) == sorted(expected * 3)
    assert proxy.counts.total() > 0


def test_the_download_cache_serves_a_second_epoch(new_store, fault_proxy, generated, tmp_path):
    data, expected = generated
    store = new_store("s3")
    store.put("f.jsonl", data)
    proxied = store.through(proxy := fault_proxy(store))
    dataset = ar.read_jsonl(proxied.url("f.jsonl"), storage_options=proxied.storage_options, cache_dir=tmp_path)
    requests = []
    for _ in range(2):
        assert list(map(repr, dataset)) == expected
        requests.append(proxy.requests)
    assert requests[1] - requests[0] < requests[0]


@pytest.mark.parametrize(("cycle_length", "compression"), [(1, "none"), (4, "none"), (4, "gzip")])
def test_values_twenty_times_their_text_stay_within_the_budget(tmp_path, cycle_length, compression):
    line = json.dumps({"a": [{}] * 300}, separators=(",", ":")) + "\n"
    (tmp_path / "small").write_text(line)
    (tmp_path / "large").write_bytes(COMPRESSORS[compression](line.encode() * 2500))
    command = [sys.executable, "-c", MEMORY_SCRIPT, tmp_path / "small", tmp_path / "large", str(cycle_length)]
    count, grown_mb, reported_mb = map(float, subprocess.check_output(command).split())
    assert count == 10_000
    assert grown_mb < 60 and reported_mb < 51  # All the values would take 220 MB.
