from pathlib import Path

from tests.support.tfrecords import COMPRESSORS, framed

RECORDS = [bytes([number]) * 20 for number in range(10)]  # Each takes 36 bytes.


def test_count_prints_a_plain_total_or_a_line_for_each_file(cli, tmp_path):
    for number, (kind, compress) in enumerate(COMPRESSORS.items()):
        Path(f"{number}-{kind}").write_bytes(compress(framed([b"x"] * 1000 * number)))
    assert cli("count", ".").out == "6000\n"
    lines = [f"{1000 * number}\t{tmp_path}/{number}-{kind}" for number, kind in enumerate(COMPRESSORS)]
    assert cli("count", ".", "--per-file").out.splitlines() == [*lines, "6000\ttotal"]
    assert "--compression 'gzip'" in cli("count", "1-gzip", "--compression", "none", status=1).err


def test_count_of_a_corrupt_file_gives_no_total(cli_error):
    Path("a").write_bytes(framed(RECORDS)[:-1])
    line = cli_error("count", "a")
    assert "record 9 at byte 324" in line
    assert "aiorecords verify" in line
