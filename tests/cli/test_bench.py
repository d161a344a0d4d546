import json
import socket
from pathlib import Path

import pytest

import aiorecords as ar
from tests.support.tfrecords import framed


def test_bench_measures_reading_and_parsing(cli):
    Path("a").write_bytes(framed(ar.encode_example({"tags": [1] * (n % 3)}) for n in range(700)))
    trials = list(map(json.loads, cli("bench", "a", "--json", "--seconds", 100).out.splitlines()))
    assert [(trial["trial"], trial["records"]) for trial in trials] == [("read", 700), ("read and parse", 700)]
    assert all(trial["records_per_second"] == pytest.approx(700 / trial["seconds"]) for trial in trials)
    Path("b").write_bytes(framed([b"text"]))
    assert cli("bench", "b", "--seconds", 100).out.count("Limited by: ") == 1


def test_bench_ends_though_the_store_never_answers(cli_error):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.tfrecord"
        assert "No record arrived" in cli_error("bench", url, "--seconds", 0.2)
