"""What `verify` and `convert` do with a corrupt file of each format."""

from pathlib import Path

import pytest

from tests.cli import conftest
from tests.cli.each_format import WORDS, WRITERS, texts
from tests.support.tfrecords import flipped

cli, cli_error = conftest.cli, conftest.cli_error

DAMAGES = {
    "tfrecord": (lambda data: flipped(data, data.index(b"word 15")), [15], "1 corrupt record or region"),
    "csv": (lambda data: data.replace(b'1,"word 15"', b"junk"), [15], "1 corrupt record or region"),
    "jsonl": (lambda data: data.replace(b'word 15"}', b"wo"), [15], "1 corrupt record or region"),
    "parquet": (lambda data: flipped(data, data.index(b"word 15")), range(10, 20), "10 records"),
    "tar": (lambda data: data[: data.index(b"word 29")], [29], "1 corrupt record or region"),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_corruption_is_listed_by_verify_and_skipped_only_on_request(cli, cli_error, suffix):
    damage, lost, skipped = DAMAGES[suffix]
    Path(f"a.{suffix}").write_bytes(damage(WRITERS[suffix](WORDS)))
    Path(f"b.{suffix}").write_bytes(WRITERS[suffix](["last"]))
    kept = [word for number, word in enumerate(WORDS) if number not in lost] + ["last"]
    problem, summary = cli("verify", f"*.{suffix}", status=1).out.splitlines()
    assert f"a.{suffix}: " in problem
    assert summary == f"FAILED: 1 problem in 1 of 2 files, {len(kept)} intact records"
    assert f"a.{suffix}: " in cli_error("convert", f"*.{suffix}", "out/c")
    for output in (["1/c", "--shards", 2], ["2/c.csv"]):
        result = cli("convert", f"*.{suffix}", *output, "--skip-corrupt")
        assert result.out.endswith(f"\nSkipped {skipped}\n")
        assert result.err.count("Skipped: ") == 1
        assert texts(cli("head", output[0][0], "--json", "-n", 99).out) == kept
