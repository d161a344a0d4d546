"""`read_webdataset` against the webdataset package, on shards from its writer, `tarfile`, GNU tar and the public."""

import io
import json
import random
import subprocess
import tarfile

import numpy as np
import pytest
from webdataset import TarWriter, autodecode, tariterators

import aiorecords as ar
from aiorecords.formats.tar.samples import split_name
from tests.support.pipelines import plain, until_error
from tests.support.tars import FORMATS, archive, files_of, numbered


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


def test_random_names_are_split_as_webdataset_splits_them():
    rng = random.Random(0)
    for _ in range(20_000):
        name = "".join(rng.choices(["a", "B", ".", "/", "_", "__"], k=rng.randint(1, 7)))
        key, field = tariterators.base_plus_ext(name)
        is_metadata = len(top := name.split("/")[0]) >= 4 and top[:2] == top[-2:] == "__"
        assert split_name(name) == (None if key is None or is_metadata else (key, field.lower()))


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
    for _ in range(150):
        bad, at = bytearray(data), rng.choice(headers)
        size = rng.choice([1, 8, 100])
        at += rng.randrange(512 - size)
        bad[at : at + size] = rng.randbytes(size)
        path.write_bytes(bad)
        found = list(ar.read_webdataset(path, on_error="skip"))
        assert found == [sample for sample in expected if sample in found] and len(found) >= len(expected) - 4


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
def test_the_url_of_a_sample_holds_no_secret(store):
    url = store.put("a.tar", archive(files_of(numbered(1))))
    (sample,) = ar.read_webdataset(url.replace("://", "://user:secret@") + "?X-Amz-Signature=secret::more")
    assert sample["__url__"] == url
