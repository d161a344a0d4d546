from pathlib import Path

import pytest

from tests.support.tfrecords import COMPRESSORS, flipped, framed

RECORDS = [bytes([number]) * 20 for number in range(10)]  # Each takes 36 bytes.


def test_verify_lists_each_corrupt_region_in_every_file(cli):
    data = framed(RECORDS)
    Path("a").write_bytes(flipped(flipped(data, 36 + 15), 5 * 36 + 2)[:-3])
    Path("b").write_bytes(COMPRESSORS["gzip"](data)[:-4])
    Path("d").write_bytes(data)
    Path("e").write_bytes(COMPRESSORS["zstd"](flipped(data, 20)))
    Path("f").write_text("This is a text, not records.")
    *lines, summary = cli("verify", ".", status=1).out.splitlines()
    locations = ["a: record 1 at byte 36", "a: record 5 at byte 180", "a: record 9 at byte 324", "b: record 10"]
    locations += ["e: record 0 at byte 0", "f: record 0 at byte 0"]
    assert [f"/{location}" in line for location, line in zip(locations, lines, strict=True)] == [True] * 6
    assert summary == "FAILED: 6 problems in 4 of 5 files, 36 intact records"
    assert cli("verify", "d").out == "OK: 1 file, 10 intact records\n"


def test_verify_has_no_limit_on_errors(cli):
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
