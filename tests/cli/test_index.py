import os
from pathlib import Path

import aiorecords as ar
from tests.support.tfrecords import COMPRESSORS, flipped, framed, unframed

RECORDS = [bytes([number]) * 20 for number in range(10)]  # Each takes 36 bytes.


def test_index_lists_every_record_of_a_file_of_many_blocks(cli):
    records = [bytes([n % 251]) * (n * 37 % 9000) for n in range(2500)]
    Path("a").write_bytes(framed(records))
    Path("empty").touch()
    assert cli("index", "a", "empty").out == "Indexed 2,500 records in 2 files\n"
    data, lines = Path("a").read_bytes(), Path("a.tfindex").read_text().splitlines()
    assert [unframed(data[at : at + size])[0] for at, size in (map(int, line.split()) for line in lines)] == records
    assert len(ar.read_tfrecord(["a", "empty"])) == 2500


def test_index_rejects_compressed_and_corrupt_files_and_does_the_others(cli):
    Path("a").write_bytes(COMPRESSORS["gzip"](framed(RECORDS)))
    Path("b").write_bytes(flipped(framed(RECORDS), 200))
    Path("c").write_bytes(framed(RECORDS))
    compressed, corrupt = cli("index", ".", status=1).err.splitlines()
    assert "compressed with gzip" in compressed
    assert "record 5" in corrupt
    assert sorted(os.listdir()) == ["a", "b", "c", "c.tfindex"]


def test_index_never_writes_through_a_link_to_an_input(cli_error):
    Path("a").write_bytes(framed(RECORDS))
    Path("a.tfindex").symlink_to("a")
    assert "would replace the input" in cli_error("index", "a", status=2)
