import time
import uuid
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from aiorecords import fs, read_text
from aiorecords.errors import NotFoundError, SourceChangedError, StorageError
from aiorecords.storage.network import link
from tests.support.storage import chained_messages, expand, open_url, read, with_storage


@pytest.fixture
def base():
    return f"memory://{uuid.uuid4().hex}"


def test_an_fsspec_protocol_is_listed_read_and_pinned(base):
    async def work(storage):
        source = await open_url(storage, f"{base}/a/t-1.bin")
        assert (await read(source, 2, 3), await read(source, 5, 9), await read(source, 99, 9)) == (b"t-1", b".bin", b"")
        memory.pipe(f"{base}/a/t-1.bin", b"other one")
        with pytest.raises(SourceChangedError):
            await read(source, 0, 3)

    memory = fsspec.filesystem("memory")
    for name in ("a/t-1.bin", "a/t-0.bin", "a/_SUCCESS"):
        memory.pipe(f"{base}/{name}", name.encode())
    for pattern in (base, f"{base}/*/t-*"):
        assert [info.url for info in expand([pattern])] == [f"{base}/a/t-0.bin", f"{base}/a/t-1.bin"]
    with_storage(work)
    with pytest.raises(NotFoundError):
        fs.read_bytes(f"{base}/no.bin")


def test_an_fsspec_protocol_gets_its_own_options(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("f.txt", "text")
    options = {"zip": {"fo": str(tmp_path / "a.zip")}}
    assert fs.glob("zip://*.txt", storage_options=options) == ["zip://f.txt"]
    assert fs.read_bytes("zip://f.txt", storage_options=options) == b"text"


def test_an_fsspec_protocol_is_written_whole_or_not_at_all(base):
    fs.write_bytes(f"{base}/a/f", b"data")
    with pytest.raises(KeyError), fs.open(f"{base}/a/g", "wb") as file:
        file.write(b"half")
        raise KeyError
    fs.rename(f"{base}/a", f"{base}/b")
    assert [fsspec.filesystem("memory").cat(path) for path in fsspec.filesystem("memory").find(base)] == [b"data"]
    assert fs.listdir(base) == ["b"]


def test_lost_connections_are_retried_and_other_errors_hide_secrets(base, monkeypatch):
    errors, cat_file = [ConnectionResetError()], MemoryFileSystem.cat_file

    def flaky(*args, **kwargs):
        if errors:
            raise errors.pop()
        return cat_file(*args, **kwargs)

    fs.write_bytes(f"{base}/f", b"data")
    monkeypatch.setattr(MemoryFileSystem, "cat_file", flaky)
    assert fs.read_bytes(f"{base}/f", storage_options={"backoff_seconds": 0.001}) == b"data"
    errors.append(RuntimeError("bad key hunter2 or hunter4 at https://h/?sig=hunter3"))
    with pytest.raises(StorageError, match="RuntimeError: bad key") as caught:
        fs.read_bytes(f"{base}/f", storage_options={"memory": {"key": "hunter2", "client": {"key": "hunter4"}}})
    assert "hunter" not in chained_messages(caught.value)


def test_a_write_takes_names_literally_and_does_not_vanish_into_a_folder(base):
    fs.write_bytes(f"{base}/a[1]/f", b"data")
    with pytest.raises(StorageError, match="is a folder"):
        fs.write_bytes(f"{base}/a[1]", b"lost")
    assert (fs.listdir(f"{base}/a[1]"), fs.read_bytes(f"{base}/a[1]/f")) == (["f"], b"data")


def test_a_protocol_that_gives_no_tag_and_no_time_is_never_cached(base, tmp_path, monkeypatch, caplog):
    info = MemoryFileSystem.info
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *args, **kwargs: info(*args, **kwargs) | {"created": None})
    for text in ("old", "new"):
        fs.write_bytes(f"{base}/f.txt", text.encode())
        assert list(read_text(f"{base}/f.txt", cache_dir=tmp_path)) == [text]
    assert "does not tell when it changes" in caplog.text


def test_a_far_store_is_not_mistaken_for_a_slow_link(base, monkeypatch):
    sizes, cat_file = [], MemoryFileSystem.cat_file

    def far(self, path, start, end):
        sizes.append(end - start)
        time.sleep(0.03)
        return cat_file(self, path, start, end)

    fsspec.filesystem("memory").pipe(f"{base}/f", (b"x" * 1023 + b"\n") * 16_384)
    monkeypatch.setattr(MemoryFileSystem, "cat_file", far)
    monkeypatch.setattr(link, "QUEUE_SECONDS", 0.01)
    monkeypatch.setattr(link, "MEMORY_SECONDS", 0.02)
    monkeypatch.setattr(link, "BURST_SECONDS", 0.0001)
    assert len(list(read_text(f"{base}/f"))) == 16_384
    assert len(sizes) < 60
