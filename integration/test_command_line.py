"""The commands work on a real store, and the manual's shell blocks run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordWriter

import aiorecords as ar
from aiorecords.cli.main import main
from aiorecords.storage.network.context import IoContext
from tests.cli.each_format import WORDS, WRITERS, texts
from tests.support.tfds_folders import features_dict, write_folder
from tests.support.tfrecords import flipped, unframed

PAGE = Path(__file__).parents[1] / "docs" / "command-line.md"


@pytest.fixture
def store(new_store):
    return new_store("s3")


@pytest.fixture
def cli(store, capsys, tmp_path):
    (tmp_path / "options.json").write_text(json.dumps(store.storage_options))

    def cli(*words, status=0):
        found = main([*words, "--storage-options", str(tmp_path / "options.json")])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return out + err

    return cli


def test_every_command_works_on_s3(store, cli):
    table = "id,name\r\n" + "".join(f"{number},name {number}\r\n" for number in range(1000))
    shards, names = f"{store.base}/train-*", [f"train-{number:05}-of-00004" for number in range(4)]
    cli("convert", store.put("table.csv", table.encode()), store.url("train"), "--shards", "4")
    assert [len(unframed(store.get(name))) for name in names] == [250] * 4
    assert cli("count", shards) == "1000\n"
    assert json.loads(cli("head", shards, "-n", "1", "--json")) == {"id": [0], "name": ["name 0"]}
    assert "'id': ar.FixedLenFeature((), 'int64')" in cli("schema", shards)
    cli("index", shards)
    assert cli("verify", shards) == "OK: 4 files, 1,000 intact records, 4 with an index\n"
    reading = json.loads(cli("bench", shards, "--json", "--seconds", "100").splitlines()[0])
    assert (reading["records"], reading["bytes_downloaded"]) == (1000, sum(len(store.get(name)) for name in names))
    cli("convert", shards, store.url("back.csv"))
    assert store.get("back.csv").decode() == table

    alias = store.url("train").replace("s3://", "s3a://")
    assert "replace the input" in cli("convert", shards, alias, "--shards", "4", "--overwrite", status=2)
    store.put(names[2], flipped(store.get(names[2]), 20))
    assert f"{names[2]}: record 0 at byte 0" in cli("verify", shards, status=1)
    before = store.names()
    cli("convert", shards, store.url("again"), "--shard-bytes", "5kB", status=1)
    assert store.names() == before


def array_record(path, records):
    writer = ArrayRecordWriter(str(path), "group_size:10,uncompressed")
    for record in records:
        writer.write(record)
    writer.close()
    return path.read_bytes()


@pytest.mark.parametrize("kind", [*WRITERS, "array_record", "tfds"])
def test_every_format_is_recognised_on_s3(store, cli, tmp_path, kind):
    records = [ar.encode_example({"txt": word}) for word in WORDS]
    if kind == "tfds":
        folder = write_folder(tmp_path / "d", features_dict(txt={"text": {}}), {"train": [records[:4], records[4:]]})
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
    else:
        data = array_record(tmp_path / "a", records) if kind == "array_record" else WRITERS[kind](WORDS)
        files = {"a.csv" if kind == "csv" else "a": data}
    for name, data in files.items():
        store.put(f"data/{name}", data)
    url = store.url("data")
    assert texts(cli("head", url, "--json", "-n", "3")) == WORDS[:3]
    assert cli("count", url) == "30\n"
    assert "\ntxt " in cli("schema", url)
    assert cli("verify", url).endswith(" 30 intact records\n")
    trials = list(map(json.loads, cli("bench", url, "--json", "--seconds", "100").splitlines()))
    assert [(trial["records"], trial["bytes_per_second"] > 0) for trial in trials] == [(30, True)] * 2
    cli("convert", url, store.url("out.jsonl"))
    assert texts(store.get("out.jsonl").decode()) == WORDS


def test_a_corrupt_array_record_chunk_is_counted_listed_and_skipped(store, cli, tmp_path):
    data = array_record(tmp_path / "a", [word.encode() for word in WORDS])
    url = store.put("a", flipped(data, data.index(b"word 15")))
    assert cli("count", url) == "30\n"
    assert cli("verify", url, status=1).endswith("FAILED: 1 problem in 1 of 1 file, 20 intact records\n")
    assert "Skipped 10 records" in cli("convert", url, store.url("b"), "--skip-corrupt")
    assert unframed(store.get("b")) == [word.encode() for word in WORDS[:10] + WORDS[20:]]


def test_count_downloads_little_of_indexed_files(store, cli, tmp_path, monkeypatch):
    rows = [np.random.default_rng(seed).bytes(10_000) for seed in range(800)]
    pq.write_table(pa.table({"data": rows}), tmp_path / "a")
    counters, close = [], IoContext.aclose
    monkeypatch.setattr(IoContext, "aclose", lambda self: counters.append(self.counters) or close(self))
    for name, data in {"a": (tmp_path / "a").read_bytes(), "b": array_record(tmp_path / "b", rows)}.items():
        counters.clear()
        assert cli("count", store.put(name, data)) == "800\n"
        assert 0 < sum(each.bytes_downloaded for each in counters) < len(data) // 20


def test_shell_blocks_run_top_to_bottom(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    script = "\n".join(['aiorecords() { "$PYTHON" -m aiorecords "$@"; }', *blocks])
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    outputs = re.findall(r"```text\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert outputs
    for output in outputs:
        assert output in result.stdout
