import numpy as np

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
