import sys

import numpy as np
import pytest

import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline

NUMBER = {"n": ar.FixedLenFeature((), "int64")}


def test_parses_batches():
    records = [ar.encode_example({"n": n}) for n in range(5)]
    expected = [{"n": batch} for batch in ints([0, 1], [2, 3], [4])]
    check_pipeline(lambda: ar.from_items(records).batch(2).parse_example(NUMBER), expected)


def test_parses_sequence_examples():
    records = [ar.encode_sequence_example({"n": n}, {}) for n in range(3)]
    expected = [({"n": np.int64(n)}, {}, {}) for n in range(3)]
    check_pipeline(lambda: ar.from_items(records).parse_sequence_example(NUMBER), expected)


@pytest.mark.parametrize("size", [1, 7, 60, 100])
def test_a_batch_is_the_only_holder_of_its_strings(tmp_path, size):
    rows = [[b"left %099d" % n, b"right %099d" % n] for n in range(100)]  # Short strings are shared.
    ar.write_tfrecords(({"pair": row} for row in rows), tmp_path / "pairs")
    features = {"pair": ar.FixedLenFeature((2,), "bytes")}
    dataset = ar.read_tfrecord(tmp_path / "pairs*").batch(size).parse_example(features)
    parsed = [row for batch in dataset for row in batch["pair"].tolist()]
    assert parsed == rows
    assert [list(map(sys.getrefcount, row)) for row in parsed] == [list(map(sys.getrefcount, row)) for row in rows]
