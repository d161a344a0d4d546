"""Batching keeps every value exact."""

import numpy as np
import pytest

import aiorecords as ar

HASH = 2**63 + 1


@pytest.mark.parametrize("batch", ["batch", "padded_batch"])
@pytest.mark.parametrize(
    "elements",
    [
        [[HASH], [1]],
        [[HASH], [-1]],
        [[[HASH, 1]], [[2, 3]]],
        [np.uint64(HASH), 0],
        [np.array([2**60 + 1], np.uint64), np.array([-1], np.int8)],
    ],
)
def test_integers_of_which_only_some_need_uint64_are_not_rounded(batch, elements):
    (found,) = getattr(ar.from_items(elements), batch)(2)
    assert found.dtype.kind != "f"
    assert found.tolist() == [np.array(element, object).tolist() for element in elements]


def test_nested_lists_of_large_integers_are_exact_as_arrays():
    assert [row.tolist() for row in ar.from_arrays([[HASH, 1]])] == [[HASH, 1]]


def test_a_padded_size_may_be_a_numpy_integer():
    ((row, number),) = ar.from_items([([1, 2], 3)]).padded_batch(1, padded_shapes=np.int64(3))
    assert (row.tolist(), number.tolist()) == ([[1, 2, 0]], [3])
