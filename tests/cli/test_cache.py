from pathlib import Path

import aiorecords as ar
from tests.support.tfrecords import framed

RECORDS = [bytes([number]) * 20 for number in range(10)]  # Each takes 36 bytes.


def test_cache_lists_and_clears_only_its_own_files(cli, cli_error):
    assert list(ar.range(5).cache("kept")) == [0, 1, 2, 3, 4]
    Path("kept/notes.txt").write_text("mine")
    _, entry, total = cli("cache", "list", "kept").out.splitlines()
    assert entry.startswith("elements")
    assert "range" in entry
    assert cli("cache", "clear", "kept").out == f"Removed {total}\n"
    assert cli("cache", "list", "kept").out == "0 entries, 0 B\n"
    assert Path("kept/notes.txt").read_text() == "mine"
    assert "no such folder" in cli_error("cache", "clear", "elsewhere")


def test_cache_clears_the_counts_of_an_even_split(cli):
    Path("a").write_bytes(framed(RECORDS))
    assert len(list(ar.read_tfrecord("a", cache_dir="kept").partition(0, 2, even=True))) == 5
    unrelated = Path("kept/counts", "0" * 32 + ".json")
    unrelated.write_text("{}")
    _, entry, total = cli("cache", "list", "kept").out.splitlines()
    assert entry.startswith("counts")
    assert entry.endswith("10 records")
    assert cli("cache", "clear", "kept").out == f"Removed {total}\n"
    assert list(unrelated.parent.iterdir()) == [unrelated]
