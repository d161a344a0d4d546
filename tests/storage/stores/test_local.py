import asyncio
import errno
import os
import shutil
import threading

import pytest

from aiorecords.errors import SourceChangedError, StorageError
from tests.support.storage import expand, open_url, random_bytes, read, with_storage

DATA = random_bytes(100_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "f").write_bytes(DATA)
    os.utime(tmp_path / "f", (1, 1))
    return tmp_path / "f"


def test_one_file_is_read_by_many_threads_at_once(path):
    async def work(storage):
        source = await open_url(storage, str(path))
        return b"".join(await asyncio.gather(*[read(source, start, 999) for start in range(0, 102_000, 999)]))

    assert with_storage(work) == DATA


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"new")


def replace_with_the_same_size_and_time(path):
    shutil.copy2(path, f"{path}2")
    os.replace(f"{path}2", path)


@pytest.mark.parametrize(
    "change", [overwrite, replace_with_the_same_size_and_time, os.unlink, lambda path: os.truncate(path, 5)]
)
def test_a_file_that_changes_mid_read_is_never_mixed(path, change):
    async def work(storage):
        source = await open_url(storage, str(path))
        await read(source, 0, 10)
        change(path)
        await read(source, 10, 10)

    with pytest.raises(SourceChangedError, match=str(path)):
        with_storage(work)


def test_a_version_survives_another_inode_but_not_a_change(path):
    (info,) = expand([path])
    replace_with_the_same_size_and_time(path)
    assert with_storage(lambda storage: read(storage.open(info), 5, 5)) == DATA[5:10]
    overwrite(path)
    with pytest.raises(SourceChangedError):
        with_storage(lambda storage: read(storage.open(info), 5, 5))


def test_a_cancelled_read_keeps_its_descriptor_until_its_thread_is_done(path, monkeypatch):
    inside, proceed, counts, preadv = threading.Event(), threading.Event(), [], os.preadv

    def slow_preadv(*args):
        inside.set()
        proceed.wait()
        counts.append(preadv(*args))
        return counts[-1]

    async def work(storage):
        source = await open_url(storage, str(path))
        reading = asyncio.create_task(read(source, 0, 10))
        await asyncio.to_thread(inside.wait)
        reading.cancel()
        await source.aclose()
        await asyncio.wait([reading])
        proceed.set()
        return source

    monkeypatch.setattr(os, "preadv", slow_preadv)
    source = with_storage(work)
    assert counts == [10] and source._file.closed


def test_a_full_disk_publishes_nothing_and_leaves_nothing(path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StorageError, match="No space left") as caught:
        with_storage(lambda storage: storage.write_bytes(path, b"new"))
    assert (caught.value.errno, os.listdir(path.parent), path.read_bytes()) == (errno.ENOSPC, ["f"], DATA)


def test_closing_the_storage_aborts_its_uploads_and_ends_its_threads(tmp_path):
    async def work(storage):
        await (await storage.create(tmp_path / "f")).write(b"half")

    threads = set(threading.enumerate())
    with_storage(work)
    assert not os.listdir(tmp_path) and set(threading.enumerate()) <= threads


def test_writing_follows_a_link_and_keeps_the_mode(path):
    path.chmod(0o600)
    (link := path.parent / "link").symlink_to(path)
    with_storage(lambda storage: storage.write_bytes(link, b"new"))
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)
