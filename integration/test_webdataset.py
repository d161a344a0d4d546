"""`read_webdataset` against the webdataset package, on shards from its writer, `tarfile`, GNU tar and the public."""

import functools
import gzip
import io
import itertools
import json
import random
import subprocess
import tarfile
import time
import tracemalloc

import numpy as np
import pytest
import zstandard
from webdataset import TarWriter, autodecode, tariterators

import aiorecords as ar
from tests.support.pipelines import plain, until_error
from tests.support.tars import END, FORMATS, archive, files_of, listed, member, numbered


def by_webdataset(path, decode=False):
    with open(path, "rb") as stream:
        files = tariterators.tar_file_expander([{"url": str(path), "stream": stream}])
        samples = list(tariterators.group_by_keys(files))
    return list(map(autodecode.Decoder([]), samples)) if decode else samples


def assert_same(path, *, count, decodes=(False, True)):
    for decode in decodes:
        expected = by_webdataset(path, decode)
        assert len(expected) == count
        assert plain(list(ar.read_webdataset(path, decode))) == plain(expected)


def random_samples(seed, count=60):
    rng = random.Random(seed)
    for number in range(count):
        fields = {
            "jpg": rng.randbytes(rng.choice([0, 1, 511, 512, 513, 20_000, 400_000])),
            "seg.PNG": rng.randbytes(9),
            "cls": b"%d" % rng.randrange(-5, 1000),
            "txt": "naïve 猫\r\n".encode() * rng.randrange(3),
            "meta.json": json.dumps({"n": number, "x": [rng.random(), 2**70, None]}).encode(),
        }
        folder = rng.choice(["", "a/", "v1.2/", "ü 猫/", "deep-folder/" * 11])
        chosen = rng.sample(sorted(fields), rng.randint(1, 5))
        yield {"__key__": f"{folder}{number:04}", "__url__": "", **{field: fields[field] for field in chosen}}


@pytest.mark.parametrize(("name", "count"), [("compressed.tar", 3), ("mpdata.tar", 100), ("sample.tgz", 90)])
def test_public_shards(samples, name, count):
    # MessagePack stays bytes.
    assert_same(samples / "webdataset" / name, count=count, decodes=[False] if name == "mpdata.tar" else [False, True])


def test_random_names_are_grouped_as_webdataset_groups_them(tmp_path):
    rng = random.Random(0)
    names = ["".join(rng.choices(["a", "İ", ".", "/", "_", "__"], k=rng.randint(0, 6))) for _ in range(4000)]
    # The number keeps a field from coming twice.
    files = [(f"{name}{number}{rng.choice(['', '__'])}", b"") for number, name in enumerate(names)]
    (path := tmp_path / "a.tar").write_bytes(archive(files, "gnu"))
    expected = by_webdataset(path)
    assert list(ar.read_webdataset(path)) == expected and len(expected) > 500


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_shards_from_webdatasets_writer(tmp_path, name):
    rng = np.random.default_rng(0)
    with open(tmp_path / name, "wb") as file, TarWriter(file, compress=name.endswith("gz")) as writer:
        for n in range(50):
            array = rng.random((n, 3)).astype(["f2", "u1", "c8"][n % 3])
            writer.write({"__key__": f"{n}", "npy": array, "cls": n, "json": {"n": [n]}, "txt.gz": "é" * n})
    assert_same(tmp_path / name, count=50)


@pytest.mark.parametrize("format", FORMATS)
def test_shards_from_tarfile(tmp_path, format):
    with tarfile.open(tmp_path / "a.tar", "w", format=FORMATS[format], pax_headers={"comment": "all"}) as shard:
        for name, data in files_of(random_samples(format, 200)):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            shard.addfile(info, io.BytesIO(data))
    assert_same(tmp_path / "a.tar", count=200)


@pytest.fixture
def gnu_tar(tmp_path):
    """Runs GNU tar on `tmp_path / "files"`, and gives the archive's path."""

    def run(*options, files=()):
        for name, data in files:
            (path := tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        command = ["tar", "--sort=name", *options, "-cf", tmp_path / "a.tar", "-C", tmp_path / "files", "."]
        subprocess.run(command, check=True, cwd=tmp_path)
        return tmp_path / "a.tar"

    return run


@pytest.mark.parametrize(
    "options", ["-Hgnu", "-Holdgnu -b1", "-Hustar -z", "-Hposix -b2048", "-Hposix --pax-option=comment=x", "-Vlabel"]
)
def test_shards_from_gnu_tar(gnu_tar, options):
    assert_same(gnu_tar(*options.split(), files=files_of(random_samples(options))), count=60)


@pytest.mark.parametrize("option", ["-Hv7", "--listed-incremental=snapshot"])
def test_old_and_incremental_archives_from_gnu_tar(gnu_tar, option):
    path = gnu_tar(option, files=files_of(numbered(5)))
    assert list(ar.read_webdataset(path)) == numbered(5, str(path), "./")


@pytest.mark.parametrize("options", ["-Hgnu", *(f"-Hposix --sparse-version={n}" for n in ("0.0", "0.1", "1.0"))])
def test_sparse_members_from_gnu_tar_are_refused_by_name(gnu_tar, tmp_path, options):
    gnu_tar(files=[("a.txt", b"a"), ("b.cls", b"1"), ("c.txt", b"c")])
    with open(tmp_path / "files/b.bin", "wb") as file:
        for part in range(40):  # More than the header has room to list.
            file.seek(part << 16)
            file.write(b"x")
    path = gnu_tar("--sparse", *options.split())
    found, error = until_error(ar.read_webdataset(path), ar.CorruptRecordError)
    assert len(found) == 1 and "'./b.bin' is a sparse member" in str(error)
    assert [sample["__key__"] for sample in ar.read_webdataset(path, on_error="skip")] == ["./a", "./c"]


@pytest.mark.parametrize("options", ["-b20", "-b1", "-z"])
def test_archives_from_gnu_tar_joined_with_cat(gnu_tar, options):
    path = gnu_tar(options, files=files_of(numbered(4)))
    expected = by_webdataset(path)
    path.write_bytes(path.read_bytes() * 3)
    assert list(ar.read_webdataset(path)) == expected * 3


@pytest.mark.parametrize("format", FORMATS)
def test_skipping_random_corruption_of_headers_gives_only_whole_samples(tmp_path, format):
    rng, path = random.Random(format), tmp_path / "a.tar"
    samples = [sample | {"jpg": b"x" * 700} for sample in random_samples(format, 30)]
    path.write_bytes(data := archive(files_of(samples), format))
    expected = by_webdataset(path)
    with tarfile.open(path) as shard:
        headers = [offset for info in shard for offset in (info.offset, info.offset_data - 512)]
    for _ in range(60):
        bad, at = bytearray(data), rng.choice(headers)
        size = rng.choice([1, 8, 100])
        at += rng.randrange(512 - size)
        bad[at : at + size] = rng.randbytes(size)
        path.write_bytes(bad)
        found = list(ar.read_webdataset(path, on_error="skip"))
        assert found == [sample for sample in expected if sample in found] and len(found) >= len(expected) - 4


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress], ids=["tar", "gzip", "zstd"])
def test_a_truncated_shard_is_an_error_after_whole_samples(tmp_path, pack):
    path, data = tmp_path / "a.tar", archive(files_of(numbered(4, prefix="long-name" * 12)), "gnu")
    path.write_bytes(data)
    expected, end = by_webdataset(path), listed(data)[-1].offset_data + 512 + len(END)
    # Before and after compression: a writer that was stopped, and a download that was.
    files = [pack(data[:cut]) for cut in range(512, end, 512)]
    files += [pack(data)[:cut] for cut in range(4, len(pack(data)), 37) if pack is not bytes]
    for file in files:
        path.write_bytes(file)
        found, error = until_error(ar.read_webdataset(path), ar.CorruptRecordError)
        assert found == expected[: len(found)] and "truncated" in str(error)
        assert (error.url, error.record) == (str(path), len(found))
        with ar.read_webdataset(path, on_error="skip").iterator() as samples:
            assert (list(samples), samples.stats().skips) == (found, 1)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_reading_and_resuming_through_the_fault_proxy(store, fault_proxy, gnu_tar, tmp_path):
    expected, proxy = [], fault_proxy(store, seed=1, fault_rate=0.3, stall_seconds=0.05)
    faulty = store.through(proxy)
    path = gnu_tar(files=files_of(random_samples(1, 100)))
    for number in range(8):
        path = gnu_tar(["-Hposix", "-z"][number % 2]) if number < 2 else path
        store.put(f"{number}.tar", path.read_bytes() if number < 2 else store.get(f"{number % 2}.tar"))
        expected += [sample | {"__url__": faulty.url(f"{number}.tar")} for sample in by_webdataset(path)]
    paths = f"{faulty.base}/{{0..3}}.tar::{faulty.base}/[4-7].tar"
    dataset = ar.read_webdataset(paths, storage_options=faulty.storage_options)
    found, state = [], None
    for count in (70, 70, 660):
        with dataset.iterator(state) as samples:
            found += [next(samples) for _ in range(count)]
            state = json.loads(json.dumps(samples.state_dict()))
    assert found == expected and not list(dataset.iterator(state))
    assert proxy.counts.total() >= 3


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_samples_states_errors_and_warnings_hold_no_secret(store, caplog):
    url = store.put("a.tar", archive([("a.x", b""), ("b.x", b""), ("a.y", b""), ("c.x", b"")])[: 4 * 1536])
    with ar.read_webdataset(url.replace("://", "://user:secret@") + "?X-Amz-Signature=secret::more").iterator() as rest:
        first, state = next(rest), rest.state_dict()
        _, error = until_error(rest, ar.CorruptRecordError)
    assert first["__url__"] == error.url == url and "comes again" in caplog.text
    assert "secret" not in f"{state} {error} {caplog.text}"


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_both_caches(store, gnu_tar, tmp_path):
    path = gnu_tar("-z", files=files_of(random_samples(2, 20)))
    url = store.put("a.tar", path.read_bytes())
    expected = plain([sample | {"__url__": url} for sample in by_webdataset(path, decode=True)])
    read = functools.partial(ar.read_webdataset, url, decode=True)
    for build in (lambda: read(cache_dir=tmp_path / "bytes"), lambda: read().cache(tmp_path / "elements")):
        for is_first in (True, False):
            with build().iterator() as samples:
                assert plain(list(samples)) == expected
                assert (samples.stats().bytes_downloaded >= path.stat().st_size) == is_first
    assert plain(list(read(cache_dir=tmp_path / "bytes", offline=True))) == expected


@pytest.mark.parametrize("even", [False, True])
def test_five_ranks_shuffle_map_and_batch_two_shards(tmp_path, even):
    def key_and_size(sample):  # Not a global, or workers would import this module's oracle.
        return {"key": sample["__key__"], "size": len(sample.get("jpg", b""))}

    samples = list(random_samples(3, 105))
    (tmp_path / "0.tar").write_bytes(archive(files_of(samples[:70])))
    (tmp_path / "1.tar").write_bytes(gzip.compress(archive(files_of(samples[70:])), 1))
    dataset = ar.read_webdataset(tmp_path / "*.tar", shuffle_files=True, seed=1).shuffle(10, seed=1)
    ranks = []
    for rank in range(5):
        batches = dataset.map(key_and_size, workers=0 if rank else 2).partition(rank, 5, even=even).batch(4)
        ranks.append([row for batch in batches for row in zip(batch["key"], batch["size"].tolist(), strict=True)])
    assert sorted(itertools.chain(*ranks)) == sorted(tuple(key_and_size(sample).values()) for sample in samples)
    assert set(map(len, ranks)) == {21} if even else all(ranks)


@pytest.fixture
def traced():
    """Gives the most that Python's objects have taken."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("where", ["nowhere", "fields", "shard"])
def test_a_slow_consumer_stays_within_the_budget_whatever_is_compressed(tmp_path, where, traced):
    name, content = ("bin.gz", gzip.compress(bytes(1 << 20))) if where == "fields" else ("bin", bytes(1 << 20))
    with (gzip.open if where == "shard" else open)(tmp_path / "a.tar", "wb") as file:
        file.writelines(member(f"{n}.{name}", content) for n in range(150))
        file.write(END)
    with ar.read_webdataset([tmp_path / "a.tar"] * 2, decode=True).iterator(memory_bytes=32 << 20) as samples:
        next(samples)
        time.sleep(0.3)
        assert sum(len(sample[name]) for sample in samples) == 299 << 20
    assert traced() < 40 << 20


def test_a_gzip_bomb_is_stopped_at_the_limit(tmp_path, traced):
    (path := tmp_path / "a.tar").write_bytes(archive([("a.txt.gz", gzip.compress(bytes(1 << 20)) * 2000)]))
    with pytest.raises(ar.CorruptRecordError, match="max_sample_bytes"):
        list(ar.read_webdataset(path, decode=True, max_sample_bytes=8 << 20))
    assert traced() < 24 << 20
