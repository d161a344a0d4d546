"""What cache(path) promises beyond one process."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.engine.chunk import Chunk
from aiorecords.ops.caching import disk
from aiorecords.ops.caching.maintenance import clear, list_entries
from aiorecords.values.items import Objects
from tests.support.pipelines import chunks_of, plain, until_error
from tests.support.scripted import ScriptedResponse, ScriptedServer

FIXTURE = Path(__file__).parents[2] / "fixtures" / "caches"


def rows(path, count=100):
    return ar.range(count).map(lambda number: np.full(100, number)).cache(path)


def firsts(dataset):
    """The number in each row, and whether any had to be made."""
    iterator = dataset.iterator()
    return [row[0] for row in iterator], iterator.stats().cache_miss_bytes > 0


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(disk, "SEGMENT_BYTES", 20_000)
    with chunks_of(10):
        yield


def test_two_pipelines_share_a_folder(tmp_path):
    for is_first in (True, False):
        assert firsts(rows(tmp_path)) == (list(range(100)), is_first)
        assert list(ar.range(100).take(5).cache(tmp_path)) == list(range(5))
        assert list(ar.from_items([1, 2]).cache(tmp_path)) == [1, 2]
        assert list(ar.from_items([1, 3]).cache(tmp_path)) == [1, 3]
        assert list(ar.from_generator(lambda: "ab").cache(tmp_path)) == ["a", "b"]
        assert list(ar.from_generator(lambda: "cd").cache(tmp_path)) == ["c", "d"]
    assert [entry.is_complete for entry in list_entries(tmp_path)] == [True] * 6


SCRIPT = """
import os, sys
import aiorecords as ar
import steps
ar.ops.caching.disk.SEGMENT_BYTES = 1
iterator = ar.range(100).map(lambda x: steps.outer(x) if x not in {"a", "b", "c"} else 0).cache("cache").iterator()
elements = []
for element in iterator:
    elements.append(element)
    if len(elements) == int(sys.argv[1]):
        os._exit(0)
print(elements[0], len(elements), iterator.stats().cache_hit_bytes > 0, iterator.stats().cache_miss_bytes > 0)
"""

STEPS = """
import os, time
def inner(x):
    return x + {}
def outer(x):
    if x == 50 and "HANG" in os.environ:
        time.sleep(100)
    return inner(x)
"""


@pytest.mark.slow
def test_a_killed_run_is_continued_and_an_edited_helper_gives_fresh_values(tmp_path):
    def run(stop=0, **variables):
        environment = {**os.environ, "PYTHONPATH": str(Path(ar.__file__).parents[1]), **variables}
        command = [sys.executable, "-B", "-c", SCRIPT, str(stop)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    (tmp_path / "steps.py").write_text(STEPS.format(1))
    assert run(1, HANG="") == []
    assert run() == ["1", "100", "True", "True"]
    (tmp_path / "steps.py").write_text("# A comment moves the lines.\n" + STEPS.format(1))
    assert run() == ["1", "100", "True", "False"]
    (tmp_path / "steps.py").write_text(STEPS.format(2))
    assert run() == ["2", "100", "False", "True"]


def test_key_stands_in_for_the_functions_but_not_for_the_rest(tmp_path):
    with open(__file__) as file:
        dataset = ar.range(2).map(lambda x: file and x)
        with pytest.raises(ar.ArgumentError, match=r"map\(.*-> file holds a TextIOWrapper.*key="):
            dataset.cache(tmp_path)
        assert list(dataset.cache(tmp_path, key="1")) == [0, 1]
    assert list(ar.range(2).map(lambda x: -1).cache(tmp_path, key="1")) == [0, 1]
    assert list(ar.range(2).map(lambda x: -1).cache(tmp_path, key="2")) == [-1, -1]
    assert list(ar.range(3).map(lambda x: -1).cache(tmp_path, key="1")) == [-1, -1, -1]
    for start in (0, 5):
        assert list(ar.range(1).scan(start, lambda total, x: (total, total)).cache(tmp_path, key="1")) == [start]


@pytest.mark.parametrize("place", [0, 20, 60, 0.5, -1, "cut", "gone"])
@pytest.mark.usefixtures("small_segments")
def test_corruption_is_rebuilt_with_a_warning(tmp_path, caplog, place):
    list(rows(tmp_path))
    file = sorted(tmp_path.rglob("*.segment"))[1]
    data = bytearray(file.read_bytes())
    if place == "cut":
        del data[len(data) * 2 // 3 :]
    elif place != "gone":
        data[len(data) // 2 if place == 0.5 else place] ^= 1
    file.unlink() if place == "gone" else file.write_bytes(data)
    assert firsts(rows(tmp_path)) == (list(range(100)), True)
    assert firsts(rows(tmp_path)) == (list(range(100)), False)
    assert caplog.text.count("made again") == (place != "gone")


def test_corruption_in_an_unordered_entry_is_found_before_any_of_it_is_served(tmp_path):
    cached = ar.range(50).map(lambda x: x, threads=2, ordered=False).cache(tmp_path)
    with chunks_of(10):
        list(cached)
    (file,) = tmp_path.rglob("*.segment")
    file.write_bytes(file.read_bytes()[:-1])
    iterator = cached.iterator()
    assert sorted(iterator) == list(range(50)) and iterator.stats().cache_hit_bytes == 0


@pytest.mark.usefixtures("small_segments")
def test_a_resumed_iteration_seeks_into_the_entry(tmp_path):
    with rows(tmp_path).iterator() as iterator:
        list(itertools.islice(iterator, 45))
        state = iterator.state_dict()
    list(rows(tmp_path))
    iterator = rows(tmp_path).iterator(state)
    assert [row[0] for row in iterator] == list(range(45, 100)) and iterator.stats().cache_miss_bytes == 0


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.usefixtures("small_segments")
def test_a_folder_removed_mid_run_means_streaming(tmp_path, caplog, monkeypatch, is_warm):
    monkeypatch.setattr("aiorecords.ops.caching.cache.CHUNK_BYTES", 1)
    cached = rows(tmp_path / "cache", 400)
    if is_warm:
        list(cached)
    iterator = cached.iterator()
    first = next(iterator)
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert [row[0] for row in [first, *iterator]] == list(range(400))
    assert "No such file" in caplog.text


@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_a_disk_that_takes_no_writes_means_streaming(tmp_path, monkeypatch, caplog, trouble):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    if trouble == "full":
        monkeypatch.setattr(disk, "spare_bytes", lambda _: 10)
    else:
        monkeypatch.setattr(os, "makedirs", refuse)
    assert firsts(rows(tmp_path).repeat(2)) == ([*range(100), *range(100)], True)
    assert caplog.text.count("Cannot write to the cache") == 1


def test_a_value_that_cannot_be_stored_is_an_error_after_the_elements_before_it(tmp_path):
    elements, error = until_error(ar.from_items([1, 2, range(3), 4]).cache(tmp_path), ar.EncodeError)
    assert elements == [1, 2] and "range" in str(error)


def test_the_draft_of_a_dead_writer_is_removed(tmp_path):
    with chunks_of(10):
        list(rows(tmp_path).take(10))
    draft = next(tmp_path.rglob("about.json")).with_name(f"{'0' * 16}.draft")
    draft.write_bytes(b"half")
    assert firsts(rows(tmp_path))[0] == list(range(100)) and not draft.exists()


def test_clearing_removes_both_kinds_and_nothing_else(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*-hub"))  # Another cache.
    theirs = [folder / "notes.txt" for folder in [tmp_path, *tmp_path.rglob("*")] if folder.is_dir()]
    for file in theirs:
        file.write_text("mine")
    entries = list_entries(tmp_path)
    assert {(entry.kind, entry.is_complete) for entry in entries} == {
        (kind, True) for kind in ("shard", "listing", "elements")
    }
    assert "s3://bucket/lines-0" in [entry.name for entry in entries]
    assert clear(tmp_path) == entries and list_entries(tmp_path) == []
    assert {file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size} == set(theirs)


STORED = [
    {"array": np.arange(6, dtype="<f4").reshape(2, 3), "names": np.array([b"a", b"bc"], object), "text": "é"},
    (None, True, 7, 2**70, 0.5, [b"x", np.int16(3)], {1: {2}}),
    ar.Ragged(np.arange(3), np.array([0, 1, 3])),
]


def stored_entry(path):
    return disk.DiskEntry(str(path), "fixture", ["fixture()"], None, is_unordered=False)


def test_version_1_stays_readable(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    elements = [element for chunk in stored_entry(tmp_path).read(0) for element in chunk.items.tolist()]
    assert plain(elements) == plain([*STORED, b"one", b"two", "line", np.array([1, 2]), np.array([3])])


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b, last: a.concatenate(b).concatenate(last),
        lambda a, b, last: ar.from_items([last]).flat_map(lambda inner: inner),
        lambda a, b, last: ar.range(1).map(lambda _: last).flat_map(lambda inner: inner),
        lambda a, b, last: ar.range(1).map(lambda _: next(iter(last))),
    ],
)
def test_pipelines_that_differ_only_in_an_inner_dataset_have_their_own_entries(tmp_path, build):
    a, b = ar.from_items(["a"]), ar.from_items(["b"])
    assert [list(build(a, b, last).cache(tmp_path))[-1] for last in (a, b, a)] == ["a", "b", "a"]
    assert len(list_entries(tmp_path)) == 2


def test_files_are_checked_whichever_function_opens_them(tmp_path):
    file = tmp_path / "lines"
    for text in ("old", "newer"):
        file.write_text(text)
        lines = ar.from_items([str(file)]).map(ar.read_text).flat_map(lambda inner: inner)
        assert list(lines.cache(tmp_path / "cache")) == [text]


@pytest.mark.parametrize(
    "read", [ar.read_text, lambda url: ar.from_items([url]).flat_map(ar.read_text)], ids=["reader", "inner"]
)
@pytest.mark.parametrize(("headers", "key", "warnings"), [({}, None, 1), ({}, "v1", 0), ({"ETag": "a"}, None, 0)])
def test_a_file_without_a_version_is_warned_of_unless_a_key_stands_in(tmp_path, caplog, read, headers, key, warnings):
    with ScriptedServer() as server:
        server.rule = ScriptedResponse(200, b"line", headers)
        assert list(read(server.url("f.txt?Signature=hush")).cache(tmp_path, key=key).repeat(2)) == ["line"] * 2
    assert caplog.text.count("f.txt: its store does not tell when it changes") == warnings
    assert "hush" not in caplog.text


def test_an_iteration_that_was_overtaken_by_one_that_stopped_still_fills_the_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "FIRST_SEGMENT_SECONDS", 1000)
    entry = disk.DiskEntry(str(tmp_path), "key", [], None, is_unordered=False)
    whole, peek = entry.writer(), entry.writer()
    for start in range(0, 100, 10):
        for filler in [whole, peek][: 1 + (start < 50)]:
            filler.add(start, Chunk(Objects(list(range(start, start + 10))), None, start))
        if start == 50:
            peek.close()
            monkeypatch.setattr(disk, "SEGMENT_BYTES", 0)
    whole.finish(100)
    assert [number for chunk in entry.read(0) for number in chunk.items.tolist()] == list(range(100))
    assert sum(stop - start for start, stop in disk.Contents(entry.folder).segments) == 100
