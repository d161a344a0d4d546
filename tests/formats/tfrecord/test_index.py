import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiorecords.errors import CorruptRecordError, IndexMismatchError
from aiorecords.formats.records import Records, origin_id
from aiorecords.formats.tfrecord.index import format_index, index_names, parse_index, verified
from tests.support.tfrecords import flipped, framed

RECORDS = [b"x" * size for size in (3, 0, 50, 7, 20)]
FILE = framed(RECORDS)
BOUNDARIES = np.array([0, 19, 35, 101, 124, 160])


def records_at(name, data, data_offset, boundaries, numbers, on_skip=None):
    sizes = np.diff(boundaries)
    rows = [(0, boundaries[n] - data_offset, sizes[n], origin_id(name), n, boundaries[n]) for n in numbers]
    return verified(Records((data,), np.array(rows)), on_skip)


@given(st.lists(st.integers(16, 2**50), max_size=30))
def test_an_index_is_a_line_of_offset_and_length_for_each_record(sizes):
    boundaries = np.cumsum([0, *sizes])
    text = "".join(f"{offset} {size}\n" for offset, size in zip(boundaries, sizes, strict=False)).encode()
    assert format_index(boundaries) == text
    for variant in (text, text.rstrip(), text.replace(b"\n", b"\r\n") + b"\n", text.replace(b" ", b"\t ")):
        assert parse_index(variant, "i", sum(sizes)).tolist() == boundaries.tolist()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"0 20\n20\n", "record 1 is not two numbers"),
        (b"0 20 20 20\n", "record 0 is not two numbers"),
        (b"0 -40\n", "not two numbers"),
        (b"0 18446744073709551656\n", "not two numbers"),
        (b"0 20\n21 19\n", "record 1 does not start where"),
        (b"20 20\n", "record 0 does not start where"),
        (b"0 4\n4 36\n", "length below"),
        (b"0 20\n", "covers 20 bytes, and the file has 40"),
        (b"", "covers 0 bytes"),
    ],
)
def test_an_index_that_cannot_be_the_files_is_refused(text, problem):
    with pytest.raises(IndexMismatchError, match=f"^shard.tfindex: .*{problem}"):
        parse_index(text, "shard.tfindex", 40)


def test_names_start_with_the_one_that_is_written():
    assert index_names("s3://b/a.tfrecord")[:3] == [
        "s3://b/a.tfrecord.tfindex",
        "s3://b/a.tfindex",
        "s3://b/a.tfrecord.idx",
    ]
    assert index_names("d.x/a.tfrecord-1-of-8") == [
        f"d.x/a.tfrecord-1-of-8.{end}" for end in ("tfindex", "idx", "index")
    ]
    assert index_names("https://host/a?v=1.x")[0] == "https://host/a.tfindex?v=1.x"


def test_chosen_records_come_out_of_a_range_in_the_order_asked():
    items, error = records_at("f", FILE[19:124], 19, BOUNDARIES, np.array([3, 1, 2, 3]))
    assert (items.tolist(), error) == ([RECORDS[i] for i in (3, 1, 2, 3)], None)
    assert str(items.error(CorruptRecordError, 0, "x")) == "f: record 3 at byte 101: x"


def test_any_corrupt_byte_is_blamed_on_its_record():
    for offset in range(35, 101):
        items, error = records_at("f", flipped(FILE, offset), 0, BOUNDARIES, np.arange(5))
        assert (items.tolist(), type(error), error.record, error.offset) == (RECORDS[:2], CorruptRecordError, 2, 35)
        skips = []
        items, error = records_at("f", flipped(FILE, offset), 0, BOUNDARIES, np.arange(5), skips.append)
        assert (items.tolist(), error, len(skips)) == (RECORDS[:2] + RECORDS[3:], None, 1)


@pytest.mark.parametrize("number", range(5))
def test_the_index_of_another_file_of_the_same_size_is_blamed_and_never_skipped(number):
    items, error = records_at("f", framed(RECORDS[::-1]), 0, BOUNDARIES, np.array([number]), [].append)
    assert (len(items), type(error)) == (0, IndexMismatchError)
