import gzip
import random
import threading

import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline, until_error
from tests.support.shards import serve_folder, write_shards


def test_read_files_gives_whole_files_in_order(tmp_path):
    contents = {"a": b"", "b": random.Random(0).randbytes(700_000), "c.gz": b"text"}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    expected = [{"path": str(tmp_path / name), "data": data} for name, data in contents.items()]
    check_pipeline(lambda: ar.read_files(tmp_path), expected)
    check_pipeline(lambda: ar.read_files(ar.list_files(tmp_path / "*", shuffle=False)), expected)
    assert list(ar.read_files(tmp_path).partition(1, 2)) == expected[1:2]
    assert gzip.decompress(next(iter(ar.read_files(tmp_path / "c.gz", compression="none")))["data"]) == b"text"
    with pytest.raises(ar.DataError, match="max_file_bytes=1000"):
        list(ar.read_files(tmp_path, max_file_bytes=1000))


def test_read_files_fetches_together_and_can_skip_the_missing(tmp_path):
    paths, _ = write_shards(tmp_path, [1] * 16)
    paths[5].unlink()
    barrier = threading.Barrier(16, timeout=30)
    with serve_folder(tmp_path) as server:
        urls = ar.from_items(server.urls(paths))
        assert len(until_error(ar.read_files(urls.take(6)), FileNotFoundError)[0]) == 5
        server.before_reply = lambda name, start: barrier.wait() and None
        with ar.read_files(urls, on_error="skip").iterator() as files:
            assert [file["data"] for file in files] == [path.read_bytes() for path in paths if path.exists()]
            assert files.stats().skips == 1
