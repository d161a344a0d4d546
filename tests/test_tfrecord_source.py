import asyncio
import gc
import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aiorecords as ar
from tests.support.leaks import open_descriptors, our_threads
from tests.support.shards import serve_folder, write_shards
from tests.support.tfrecords import flipped, framed


@pytest.fixture(params=["local", "remote"])
def where(request, tmp_path):
    """Turns paths in tmp_path into what a user would pass."""
    if request.param == "local":
        yield lambda paths: list(map(str, paths))
    else:
        with serve_folder(tmp_path) as server:
            yield server.urls


def shards(folder, counts, **options):
    paths, records = write_shards(folder, counts, index=True, **options)
    return paths, list(itertools.chain(*records))


def test_it_answers_as_a_list_does(tmp_path, where):
    paths, records = shards(tmp_path, [0, 7, 0, 1, 12, 0])
    with ar.TFRecordSource(where(paths)) as source:
        assert len(source) == 20
        assert [source[index] for index in range(-20, 20)] == records + records
        assert (source[np.int64(3)], source[15:2:-3], list(source)) == (records[3], records[15:2:-3], records)
        for count in (0, 3, 60):
            indices = random.Random(count).choices(range(-20, 20), k=count)
            assert source.__getitems__(indices) == source.get_many(np.array(indices)) == [records[i] for i in indices]
        for index in (20, -21, 2**70):
            with pytest.raises(IndexError, match=f"no record {index}: the source has 20"):
                source[index]
        for index in (1.0, "1", None, True, [1], np.arange(2)):
            with pytest.raises(ar.ArgumentTypeError):
                source[index]
    with pytest.raises(ar.StorageError, match="closed"):
        source[0]


def test_threads_and_loops_share_one_source(tmp_path, where):
    paths, records = shards(tmp_path, [10, 10, 10])

    async def read():
        assert await source.alen() == 30
        *singles, many = await asyncio.gather(*map(source.aget, range(5)), source.aget_many(range(5, 30)))
        return singles + many

    with ar.TFRecordSource(where(paths)) as source, ThreadPoolExecutor(6) as pool:
        loops = [pool.submit(asyncio.run, read()) for _ in range(2)]
        assert list(pool.map(source.__getitem__, range(30))) == records
        assert [loop.result() for loop in loops] == [records, records]


def test_a_stalled_read_leaves_the_loop_free_and_ends_on_cancel_or_close(tmp_path):
    paths, records = shards(tmp_path, [3])
    asked, released = threading.Event(), threading.Event()

    def stall(name, start):
        if start == 20:
            asked.set()
            released.wait()

    async def main():
        async with ar.TFRecordSource(server.urls(paths)) as source:
            server.before_reply = stall
            cancelled, closed = asyncio.create_task(source.aget(1)), asyncio.create_task(source.aget(1))
            await asyncio.to_thread(asked.wait)
            cancelled.cancel()
            assert await source.aget(2) == records[2]
        with pytest.raises(ar.StorageError, match="closed"):
            await closed

    with serve_folder(tmp_path) as server:
        try:
            asyncio.run(main())
        finally:
            released.set()
    assert not our_threads()


def test_neighbours_share_a_request(tmp_path):
    paths, records = shards(tmp_path, [500])
    with serve_folder(tmp_path) as server, ar.TFRecordSource(server.urls(paths)) as source:
        assert len(source) == 500
        server.ranges.clear()
        assert source[400:100:-2] == records[400:100:-2]
        assert len(server.ranges) == 1


def test_a_changed_file_is_noticed_by_the_source_and_by_its_copies(tmp_path, where):
    paths, records = shards(tmp_path, [3])
    with ar.TFRecordSource(where(paths)) as source, pickle.loads(pickle.dumps(source)) as copy:
        assert (source[1], repr(copy)) == (records[1], repr(source))
        assert pickle.loads(pickle.dumps(source))[2] == records[2]
        paths[0].write_bytes(framed(records[::-1]))
        os.utime(paths[0], (1, 1))
        for reader in (source, copy):
            with pytest.raises(ar.SourceChangedError):
                reader[0]


def test_corruption_is_blamed_on_its_record_alone(tmp_path, where):
    paths, records = shards(tmp_path, [2, 10, 10])
    paths[1].write_bytes(flipped(paths[1].read_bytes(), 33))
    with ar.TFRecordSource(where(paths)) as source:
        for key in (3, slice(None)):
            with pytest.raises(ar.CorruptRecordError, match="shard-00001: record 1 at byte 20"):
                source[key]
        assert source[2::2] == records[2::2]


def test_descriptors_are_bounded_and_end_with_the_source(tmp_path):
    paths, records = shards(tmp_path, [1] * 150)
    before = open_descriptors()
    source = ar.TFRecordSource(paths)
    assert [source[index] for index in range(150)] == source[:] == records
    assert not our_threads() and len(open_descriptors() - before) == 64
    assert asyncio.run(source.aget_many(range(150))) == records
    source.close()
    assert not our_threads() and open_descriptors() <= before
    source = ar.TFRecordSource(paths)
    assert asyncio.run(source.aget(0)) == source[0]
    del source
    gc.collect()
    assert not our_threads() and open_descriptors() <= before


@pytest.mark.slow
def test_parent_and_forked_child_read_on_and_exit_quietly(tmp_path, where):
    paths, _ = shards(tmp_path, [3])
    script = """if True:
        import os, sys, aiorecords as ar
        source = ar.TFRecordSource(sys.argv[1])
        source[0]
        if child := os.fork():
            print(os.waitpid(child, 0)[1], source[2])
        else:
            print(source[1])
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *where(paths)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("b'0:1:'\n0 b'0:2:'\n", "")


READERS = [ar.TFRecordSource, lambda paths: ar.read_tfrecord(paths, global_shuffle=True)]


@pytest.mark.parametrize("name", ["a.tfrecord.tfindex", "a.tfindex", "a.tfrecord.idx", "a.idx", "a.index"])
def test_the_index_names_of_other_tools_are_found(tmp_path, where, name):
    (tmp_path / "a.tfrecord").write_bytes(framed([b"one", b""]))
    (tmp_path / name).write_text("0 19\n19 16\n")
    paths = where([tmp_path / "a.tfrecord"])
    assert len(ar.read_tfrecord(paths)) == 2
    assert [sorted(read(paths)) for read in READERS] == [[b"", b"one"]] * 2


def test_written_indexes_serve_a_folder(tmp_path):
    records = [bytes([size]) * size for size in range(100)]
    ar.write_tfrecords(records, tmp_path / "train", shard_bytes=1000, index=True)
    for paths in (tmp_path, f"{tmp_path}/train*"):
        assert (list(ar.TFRecordSource(paths)), len(ar.read_tfrecord(paths))) == (records, 100)


@pytest.mark.parametrize("read", READERS)
def test_a_bad_or_missing_index_says_what_to_do(tmp_path, where, read):
    paths, _ = shards(tmp_path, [2, 2])
    index = paths[1].with_suffix(".tfindex")
    for text, problem in [
        ("0 20\n", "covers 20 bytes"),
        ("0 17\n17 23\n", "the index says"),
        ("<html>", "two numbers"),
    ]:
        index.write_text(text)
        with pytest.raises(ar.DataError, match=f"shard-00001.*{problem}.*aiorecords index"):
            list(read(where(paths)))
    index.unlink()
    with pytest.raises(ar.NotFoundError, match="shard-00001 has no index.*`aiorecords index PATTERN`"):
        len(read(where(paths)))
    with pytest.raises(TypeError, match="indexed TFRecord"):
        len(ar.read_tfrecord(where(paths)))
    write_shards(tmp_path, [2, 2], compression="gzip")
    with pytest.raises(ar.DataError, match="compressed file cannot have one"):
        len(read(where(paths)))
    with pytest.raises(ar.ArgumentError, match="shard-00001 is compressed with gzip"):
        len(read(where(paths[1:])))


def test_a_source_works_once_its_files_are_there(tmp_path):
    source = ar.TFRecordSource(f"{tmp_path}/shard-*")
    with pytest.raises(ar.NotFoundError):
        asyncio.run(source.alen())
    shards(tmp_path, [2])
    assert asyncio.run(source.alen()) == 2
    source.close()


def test_a_signature_is_not_shown():
    assert "secret" not in repr(ar.TFRecordSource("http://127.0.0.1/a?signature=secret"))


def test_a_warm_cache_serves_a_source_whose_store_is_gone(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(framed([b"one", b""]))
    (tmp_path / "a.idx").write_text("0 19\n19 16\n")
    with serve_folder(tmp_path) as server:
        urls = server.urls([tmp_path / "a.tfrecord"])
        with ar.TFRecordSource(urls, cache_dir=tmp_path / "cache") as source:
            assert list(source) == [b"one", b""]
    with ar.TFRecordSource(urls, cache_dir=tmp_path / "cache", offline=True) as source:
        assert list(source) == [b"one", b""]


def test_a_captured_method_keeps_the_name_that_cache_keys_hold():
    assert ar.TFRecordSource("a").__getitem__.__code__.co_qualname == "TFRecordSource.__getitem__"
