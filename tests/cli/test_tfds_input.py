"""A TFDS folder is one input, of which --split chooses a part."""

import json
from pathlib import Path

import pytest

import aiorecords as ar
from tests.support.tfds_folders import features_dict, sequence, tensor, write_folder, write_ids
from tests.support.tfrecords import framed, unframed


@pytest.fixture
def folder(tmp_path):
    return write_ids(tmp_path / "toy" / "1.0.0", train=[3, 2], test=[2])


def ids(lines):
    return [json.loads(line)["id"] for line in lines.splitlines()]


def test_every_command_reads_all_splits_or_the_chosen_one(cli, folder):
    assert sorted(ids(cli("head", "toy", "--json").out)) == [0, 1, 2, 3, 4, 100, 101]
    assert cli("verify", folder).out == "OK: 3 files, 7 intact records\n"
    split = ["toy/1.0.0/", "--split", "train[2:4]+test"]
    assert ids(cli("head", *split, "--json").out) == [2, 3, 100, 101]
    assert cli("head", *split, "-n", 1).out.endswith("train.tfrecord-00000-of-00002: record 2\n  id: int64 2\n")
    assert [line.split()[0] for line in cli("count", *split, "--per-file").out.splitlines()] == ["1", "1", "2", "4"]
    assert " ".join(cli("schema", *split).out.split()) == "4 records. field type length present in id int64 all"
    assert json.loads(cli("bench", *split, "--json", "--seconds", 100).out.splitlines()[1])["records"] == 4
    cli("convert", *split, "a.csv")
    assert Path("a.csv").read_text() == "id\n2\n3\n100\n101\n"
    cli("convert", *split, "b")
    assert unframed(Path("b").read_bytes()) == [ar.encode_example({"id": number}) for number in (2, 3, 100, 101)]


def test_count_trusts_the_metadata_and_verify_checks_it(cli, folder):
    (folder / "toy-train.tfrecord-00000-of-00002").write_bytes(framed([ar.encode_example({"id": 0.5})] * 3))
    (folder / "toy-train.tfrecord-00001-of-00002").write_bytes(framed([ar.encode_example({"id": 3})]))
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    assert cli("count", folder).out == "7\n"
    assert cli("verify", folder, status=1).out.endswith("FAILED: 5 problems in 3 of 3 files, 1 intact record\n")
    result = cli("convert", folder, "a.jsonl", "--split", "train", "--skip-corrupt")
    assert (ids(Path("a.jsonl").read_text()), result.out.splitlines()[1]) == ([3], "Skipped 4 records")


def test_sequences_of_sequences_are_nested_lists(cli, tmp_path):
    stored = {"a/b/ragged_flat_values": [1, 2, 3], "a/b/ragged_row_lengths_0": [2, 0, 1]}
    features = features_dict(a=features_dict(b=sequence(sequence(tensor("int32")))))
    write_folder(tmp_path / "d", features, {"train": [[stored]]})
    assert cli("head", "d", "--json").out == '{"a": {"b": [[1, 2], [], [3]]}}\n'
    assert "  a.b: list of list of int32 (3) [[1, 2], [], [3]]\n" in cli("head", "d").out


def test_misuse_is_explained(cli_error, folder):
    assert "'train'" in cli_error("count", "toy", "--split", "dev", status=2)
    assert "is for TFDS input" in cli_error("count", "toy/*/toy-*", "--split", "test", status=2)
    assert "would replace the input" in cli_error("convert", "toy", folder / "features.json", "--overwrite", status=2)
