import itertools
from collections import Counter

import numpy as np

import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline


def test_carries_a_number():
    check_pipeline(lambda: ar.range(7).scan(0, lambda total, x: (total + x, total + x)), itertools.accumulate(range(7)))


def test_output_may_be_a_state_that_changes_in_place():
    check_pipeline(
        lambda: ar.range(4).scan({"n": np.zeros(1, np.int64)}, lambda s, x: (s, np.add(s["n"], x, out=s["n"]))),
        ints([0], [1], [3], [6]),
    )


def test_state_that_no_checkpoint_holds_is_rebuilt():
    check_pipeline(lambda: ar.range(4).scan("", lambda s, x: (s + str(x),) * 2), ["0", "01", "012", "0123"])


def test_state_keeps_its_container_type():
    check_pipeline(lambda: ar.range(5).scan(Counter(), lambda seen, x: (seen, seen[x])), [0] * 5)
