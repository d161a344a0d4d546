import json
from pathlib import Path

import numpy as np
import pytest

import aiorecords as ar
from tests.support.tfrecords import framed


def strict_json(line):
    return json.loads(line, parse_constant=pytest.fail)


def test_head_shows_the_first_records_across_files(cli):
    for shard in range(3):
        Path(f"a-{shard}").write_bytes(framed([ar.encode_example({"id": 2 * shard + n}) for n in range(2)]))
    assert [json.loads(line) for line in cli("head", "a-*", "--json", "-n", 3).out.splitlines()] == [
        {"id": [number]} for number in range(3)
    ]
    assert cli("head", "a-*", "-n", 3).out.endswith("a-1: record 0: Example, 15 bytes\n  id: int64[1] 2\n")
    assert cli("head", "a-*", "-n", 0).out == ""


def test_head_json_encodes_the_values_that_json_lacks(cli):
    records = [
        ar.encode_example({"b": [b"\xff\0", "é"], "f": [0.1, np.nan, np.inf, -np.inf], "i": -(2**63), "none": []}),
        ar.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3]]}),
        b"plain text",
        b"\x08\x01\xff",
        b"\x18\x01",  # Another protobuf message.
    ]
    Path("a").write_bytes(framed(records))
    assert list(map(strict_json, cli("head", "a", "--json").out.splitlines())) == [
        {
            "b": [{"$base64": "/wA="}, "é"],
            "f": [0.1, {"$float": "nan"}, {"$float": "inf"}, {"$float": "-inf"}],
            "i": [-(2**63)],
            "none": [],
        },
        {"context": {"id": [1]}, "feature_lists": {"steps": [[1, 2], [3]]}},
        {"$raw": "plain text"},
        {"$raw": {"$base64": "CAH/"}},
        {"$raw": "\x18\x01"},
    ]
    text = cli("head", "a").out
    assert (text.count("not an Example"), text.count("SequenceExample")) == (3, 1)


def test_head_truncates_long_values_and_stops_before_later_corruption(cli):
    Path("a").write_bytes(framed([ar.encode_example({"b": b"\xff" * 9999, "i": list(range(9999))})]) + b"garbage")
    text = cli("head", "a", "-n", 1).out
    assert len(text) < 400
    assert "9,999 bytes" in text
    assert "int64[9999]" in text
    assert "record 1" in cli("head", "a", status=1).err
