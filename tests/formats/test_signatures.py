"""A reader that is given another kind of file names it."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.formats.signatures import SIGNATURE_BYTES, kind_of
from tests.support.tfrecords import framed

READERS = {
    "tfrecord": ("read_tfrecord", "*.tfrecord"),
    "parquet": ("read_parquet", "*"),
    "array_record": ("read_array_record", "*"),
    "webdataset": ("read_webdataset", "*.tar"),
}


def tar_of(name, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as tar:
        member = tarfile.TarInfo(name)
        member.size = 4
        tar.addfile(member, io.BytesIO(b"\xff\xd8\xff\xe0"))
    return file.getvalue()


@pytest.mark.parametrize("folder", READERS)
def test_the_public_samples_are_known_by_their_first_bytes(samples, folder):
    reader, pattern = READERS[folder]
    assert {kind_of(path.read_bytes()[:SIGNATURE_BYTES]).reader for path in (samples / folder).glob(pattern)} == {
        reader
    }


def test_files_that_no_reader_takes_are_named():
    np.save(array := io.BytesIO(), np.arange(3))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("a", "b")
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    heads = {"NumPy": array.getvalue(), "zip": archive.getvalue(), "gzip": gzip.compress(b"a"), "LFS": pointer}
    for word, head in heads.items():
        assert word in kind_of(head).problem and kind_of(head).reader is None


def test_a_length_or_a_name_is_not_taken_for_a_magic_number():
    assert kind_of(framed([bytes(0x088B1F)])).reader == "read_tfrecord"
    assert kind_of(tar_of("BZh91AY", tarfile.GNU_FORMAT)).reader == "read_webdataset"


@pytest.mark.parametrize("head", [b"", b"PAR1,PAR2\n", b"ARROW1,ARROW2", b"x^2\n", b"m" * 257 + b"ustard", bytes(512)])
def test_text_and_zeros_have_no_signature(head):
    assert kind_of(head) is None


@pytest.mark.parametrize("reader", [ar.read_tfrecord, ar.read_text, ar.read_csv, ar.read_jsonl])
@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (tar_of("hb.jpg"), "read_webdataset"),
        (b"PAR1\x15\x04\n\x15\x80\x01" * 9, "read_parquet"),
        (bytes.fromhex("83af70d10d884a3f") + bytes(56), "read_array_record"),
    ],
    ids=["tar", "parquet", "array_record"],
)
def test_a_reader_names_the_one_to_use(tmp_path, reader, data, advice):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(ar.DataError, match=advice):
        list(reader(tmp_path / "f"))
