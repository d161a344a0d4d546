"""head, count, schema, verify, index, bench and cache."""

import json
import os
import socket
from pathlib import Path

import numpy as np
import pytest

import aiorecords as ar
from tests.support.tfrecords import COMPRESSORS, flipped, framed, unframed

RECORDS = [bytes([number]) * 20 for number in range(10)]  # Each takes 36 bytes.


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


def test_head_json_has_a_form_for_all_that_json_lacks(cli):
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


def test_head_cuts_long_values_and_stops_before_later_damage(cli):
    Path("a").write_bytes(framed([ar.encode_example({"b": b"\xff" * 9999, "i": list(range(9999))})]) + b"garbage")
    text = cli("head", "a", "-n", 1).out
    assert len(text) < 400
    assert "9,999 bytes" in text
    assert "int64[9999]" in text
    assert "record 1" in cli("head", "a", status=1).err


def test_count_prints_a_plain_total_or_a_line_for_each_file(cli, tmp_path):
    for number, (kind, compress) in enumerate(COMPRESSORS.items()):
        Path(f"{number}-{kind}").write_bytes(compress(framed([b"x"] * 1000 * number)))
    assert cli("count", ".").out == "6000\n"
    lines = [f"{1000 * number}\t{tmp_path}/{number}-{kind}" for number, kind in enumerate(COMPRESSORS)]
    assert cli("count", ".", "--per-file").out.splitlines() == [*lines, "6000\ttotal"]
    assert "--compression 'gzip'" in cli("count", "1-gzip", "--compression", "none", status=1).err


def test_count_of_a_damaged_file_gives_no_total(refusal):
    Path("a").write_bytes(framed(RECORDS)[:-1])
    line = refusal("count", "a")
    assert "record 9 at byte 324" in line
    assert "aiorecords verify" in line


def pasted(output):
    names = {"ar": ar}
    exec(output[output.index("\n\n", output.rindex("present in")) :], names)
    return names


def test_schema_gives_kinds_lengths_presence_and_a_spec_that_parses(cli):
    rows = [{"it's": [1.0, 2.0], "tags": ["a"] * (n + 1), "mixed": [1, "a"][n % 2]} for n in range(4)]
    rows[3]["rare"] = 7
    Path("a").write_bytes(framed(map(ar.encode_example, rows)))
    result = cli("schema", "a")
    table = [" ".join(line.split()) for line in result.out.splitlines()]
    assert {"4 records.", "it's float32 2 all", "tags bytes 1 to 4 all", "rare int64 1 1 of 4"} <= set(table)
    assert "mixed bytes or int64 1 all" in table
    assert "'mixed'" in result.err
    (batch,) = ar.read_tfrecord("a").batch(4).parse_example(pasted(result.out)["features"])
    assert batch["it's"].shape == (4, 2)
    assert batch["rare"].values.tolist() == [7]
    assert "as a sample" in cli("schema", "a", "-n", 2).out


def test_schema_of_sequences_and_of_other_records(cli):
    Path("a").write_bytes(framed([ar.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3, 4]]})]))
    names = pasted(cli("schema", "a").out)
    assert names["context"] == {"id": ar.FixedLenFeature((), "int64")}
    assert names["sequence"] == {"steps": ar.FixedLenSequenceFeature((2,), "int64", allow_missing=True)}
    Path("b").write_bytes(framed([b"text"] * 3))
    assert "Neither an Example nor a SequenceExample: 3" in cli("schema", "b", "--all").out


def test_verify_lists_each_damaged_place_in_every_file(cli):
    data = framed(RECORDS)
    Path("a").write_bytes(flipped(flipped(data, 36 + 15), 5 * 36 + 2)[:-3])
    Path("b").write_bytes(COMPRESSORS["gzip"](data)[:-4])
    Path("d").write_bytes(data)
    Path("e").write_bytes(COMPRESSORS["zstd"](flipped(data, 20)))
    Path("f").write_text("This is a text, not records.")
    *lines, summary = cli("verify", ".", status=1).out.splitlines()
    places = ["a: record 1 at byte 36", "a: record 5 at byte 180", "a: record 9 at byte 324", "b: record 10"]
    places += ["e: record 0 at byte 0", "f: record 0 at byte 0"]
    assert [f"/{place}" in line for place, line in zip(places, lines, strict=True)] == [True] * 6
    assert summary == "FAILED: 6 problems in 4 of 5 files, 36 intact records"
    assert cli("verify", "d").out == "OK: 1 file, 10 intact records\n"


def test_verify_has_no_limit_on_damage(cli):
    Path("a").write_bytes(flipped(framed([b"x"]), 12) * 1500)
    assert len(cli("verify", "a", status=1).out.splitlines()) == 1501


@pytest.mark.parametrize("name", ["a.tfrecord.tfindex", "a.idx"])
def test_verify_checks_an_index_against_the_records(cli, name):
    Path("a.tfrecord").write_bytes(framed(RECORDS[:3]))
    Path("a.tfrecord.gz").write_bytes(COMPRESSORS["gzip"](framed(RECORDS)))
    Path(name).write_text("0 36\n36 36\n72 36\n")
    assert cli("verify", ".").out == "OK: 2 files, 13 intact records, 1 with an index\n"
    for lines, expected in {"0 36\n36 40\n76 32\n": "record 1", "0 36\n": "covers 36", "junk": "two numbers"}.items():
        Path(name).write_text(lines)
        assert expected in cli("verify", ".", status=1).out


def test_index_lists_every_record_of_a_file_of_many_blocks(cli):
    records = [bytes([n % 251]) * (n * 37 % 9000) for n in range(2500)]
    Path("a").write_bytes(framed(records))
    Path("empty").touch()
    assert cli("index", "a", "empty").out == "Indexed 2,500 records in 2 files\n"
    data, lines = Path("a").read_bytes(), Path("a.tfindex").read_text().splitlines()
    assert [unframed(data[at : at + size])[0] for at, size in (map(int, line.split()) for line in lines)] == records
    assert len(ar.read_tfrecord(["a", "empty"])) == 2500


def test_index_refuses_compressed_and_damaged_files_and_does_the_others(cli):
    Path("a").write_bytes(COMPRESSORS["gzip"](framed(RECORDS)))
    Path("b").write_bytes(flipped(framed(RECORDS), 200))
    Path("c").write_bytes(framed(RECORDS))
    compressed, damaged = cli("index", ".", status=1).err.splitlines()
    assert "compressed with gzip" in compressed
    assert "record 5" in damaged
    assert sorted(os.listdir()) == ["a", "b", "c", "c.tfindex"]


def test_index_never_writes_through_a_link_to_an_input(refusal):
    Path("a").write_bytes(framed(RECORDS))
    Path("a.tfindex").symlink_to("a")
    assert "would replace the input" in refusal("index", "a", status=2)


def test_bench_measures_reading_and_parsing(cli):
    Path("a").write_bytes(framed(ar.encode_example({"tags": [1] * (n % 3)}) for n in range(700)))
    trials = list(map(json.loads, cli("bench", "a", "--json", "--seconds", 100).out.splitlines()))
    assert [(trial["trial"], trial["records"]) for trial in trials] == [("read", 700), ("read and parse", 700)]
    assert all(trial["records_per_second"] == pytest.approx(700 / trial["seconds"]) for trial in trials)
    Path("b").write_bytes(framed([b"text"]))
    assert cli("bench", "b", "--seconds", 100).out.count("Limited by: ") == 1


def test_bench_ends_though_the_store_never_answers(refusal):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.tfrecord"
        assert "No record arrived" in refusal("bench", url, "--seconds", 0.2)


def test_cache_lists_and_clears_only_its_own_files(cli, refusal):
    assert list(ar.range(5).cache("kept")) == [0, 1, 2, 3, 4]
    Path("kept/notes.txt").write_text("mine")
    _, entry, total = cli("cache", "list", "kept").out.splitlines()
    assert entry.startswith("elements")
    assert "range" in entry
    assert cli("cache", "clear", "kept").out == f"Removed {total}\n"
    assert cli("cache", "list", "kept").out == "0 entries, 0 B\n"
    assert Path("kept/notes.txt").read_text() == "mine"
    assert "no such folder" in refusal("cache", "clear", "elsewhere")


def test_cache_clears_the_counts_of_an_even_split(cli):
    Path("a").write_bytes(framed(RECORDS))
    assert len(list(ar.read_tfrecord("a", cache_dir="kept").partition(0, 2, even=True))) == 5
    foreign = Path("kept/counts", "0" * 32 + ".json")
    foreign.write_text("{}")
    _, entry, total = cli("cache", "list", "kept").out.splitlines()
    assert entry.startswith("counts")
    assert entry.endswith("10 records")
    assert cli("cache", "clear", "kept").out == f"Removed {total}\n"
    assert list(foreign.parent.iterdir()) == [foreign]
