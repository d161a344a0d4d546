"""The commands work on a real store, and the manual's shell blocks run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from aiorecords.cli.main import main
from tests.support.tfrecords import flipped, unframed

PAGE = Path(__file__).parents[1] / "docs" / "command-line.md"


def test_every_command_works_on_s3(new_store, capsys, tmp_path):
    store = new_store("s3")
    (tmp_path / "options.json").write_text(json.dumps(store.storage_options))

    def cli(*words, status=0):
        found = main([*words, "--storage-options", str(tmp_path / "options.json")])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return out + err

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
