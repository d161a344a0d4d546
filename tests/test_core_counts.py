"""Orders and checkpoints do not depend on the number of cores, and large hosts do not send work to the event loop."""

import itertools
import threading

import pytest

import aiorecords as ar
from aiorecords.formats.compression.streams import Decompressor
from aiorecords.formats.example.decode import ExampleDecoder
from aiorecords.runtime import cores
from tests.support.pipelines import plain, through_json
from tests.support.scripted import ScriptedServer
from tests.support.sections import reporting_cores, small_tasks
from tests.support.tfrecords import COMPRESSORS, framed

COUNTS = (1, 2, 16, 128)
DENSE = {"id": ar.FixedLenFeature((), "int64")}
TEXT = DENSE | {"text": ar.FixedLenFeature((), "bytes")}

PIPELINES = {
    "dense": lambda folder, _: ar.read_tfrecord(f"{folder}/*.none").batch(64).parse_example(DENSE),
    "shuffled": lambda folder, _: (
        ar.read_tfrecord(f"{folder}/*.none", shuffle_files=True, seed=1)
        .shuffle(50, seed=2)
        .batch(64)
        .parse_example(TEXT)
    ),
    "gzip": lambda folder, _: ar.read_tfrecord(f"{folder}/*.gzip").batch(64).parse_example(DENSE),
    "cycle": lambda folder, _: ar.read_tfrecord(f"{folder}/*.*z*", cycle_length=3).partition(1, 3).batch(16),
    "csv": lambda folder, _: ar.read_csv(f"{folder}/a.csv").shuffle(30, seed=3).batch(64),
    "remote": lambda _, url: ar.read_tfrecord(url).map(len, threads=2).batch(64),
    "mix": lambda folder, url: ar.mix([ar.read_tfrecord(url), ar.read_tfrecord(f"{folder}/*.none")], seed=4).batch(99),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(5):
        numbers = range(1000 * shard, 1000 * shard + 300)
        records = framed([ar.encode_example({"id": n, "text": b"%d" % n * (n % 200)}) for n in numbers])
        for kind in ("none", "gzip"):
            (folder / f"{shard}.{kind}").write_bytes(COMPRESSORS[kind](records))
    (folder / "a.csv").write_text("id,text\n" + "".join(f'{n},"a\n{"b" * (n % 99)}"\n' for n in range(1500)))
    with ScriptedServer({f"{shard}.bin": (folder / f"{shard}.none").read_bytes() for shard in range(5)}) as server:
        yield folder, server.url("{0..4}.bin")


@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
def test_every_core_count_gives_one_order_and_resumes_the_states_of_the_others(data, name):
    orders, states = [], []
    for count in COUNTS:
        with reporting_cores(count), small_tasks(20_000), PIPELINES[name](*data).iterator() as batches:
            head = list(itertools.islice(batches, 7))
            states.append(through_json(batches.state_dict()))
            orders.append(list(map(plain, [*head, *batches])))
    assert len(orders[0]) > 14 and orders == [orders[0]] * len(COUNTS)
    for count, state in itertools.product(COUNTS, states):
        with reporting_cores(count):
            assert list(map(plain, PIPELINES[name](*data).iterator(state))) == orders[0][7:]


@pytest.mark.parametrize("count", COUNTS)
def test_parsing_stays_off_the_event_loop(tmp_path, monkeypatch, count):
    def decode_noting_thread(self, items):
        parsed[threading.current_thread().name == "aiorecords-engine"] += len(items)
        return decode(self, items)

    parsed, decode = [0, 0], ExampleDecoder.decode
    monkeypatch.setattr(ExampleDecoder, "decode", decode_noting_thread)
    (tmp_path / "a").write_bytes(framed([ar.encode_example({"id": 1, "text": bytes(9000)})]) * 1600)
    with reporting_cores(count):
        assert len(list(ar.read_tfrecord(tmp_path / "a").batch(8).parse_example(TEXT))) == 200
    assert parsed == [200, 0]


def test_compressed_files_decompress_side_by_side_at_cycle_length_1(data, monkeypatch):
    def read_together(self, max_bytes):
        if not self._name.endswith("0.gzip") and self not in seen:
            seen.append(self)
            later_files.wait(10)
        return read(self, max_bytes)

    later_files, seen, read = threading.Barrier(4), [], Decompressor.read
    monkeypatch.setattr(Decompressor, "read", read_together)
    with reporting_cores(16):
        assert len(list(ar.read_tfrecord(f"{data[0]}/*.gzip"))) == 1500


@pytest.mark.parametrize(
    ("count", "limit", "mebibytes"),
    [(1, "max", 256), (4, "max", 256), (6, "max", 384), (128, "max", 1024), (128, 16 << 30, 512), (128, 1 << 30, 256)],
)
def test_the_default_budget_follows_the_cores_within_the_memory(tmp_path, monkeypatch, count, limit, mebibytes):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(cores, "_MOUNT", tmp_path)
    monkeypatch.setattr("os.sysconf", lambda _: 1 << 20)
    with reporting_cores(count):
        assert ar.range(1).iterator().stats().memory_budget_bytes == mebibytes << 20
        assert ar.range(1).iterator(memory_bytes=5 << 20).stats().memory_budget_bytes == 5 << 20
