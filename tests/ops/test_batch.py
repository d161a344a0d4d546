import dataclasses
from collections import namedtuple

import numpy as np
import pytest

import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline, plain, until_error

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Sample:
    pixels: object
    name: object


def objects(*values):
    return np.array(values, object)


def batch_of(*elements):
    (batch,) = ar.from_items(elements).batch(len(elements))
    return batch


def test_last_batch_may_be_short():
    check_pipeline(lambda: ar.range(7).batch(3), ints([0, 1, 2], [3, 4, 5], [6]))


def test_drop_remainder_drops_the_short_batch():
    check_pipeline(lambda: ar.range(7).batch(3, True), ints([0, 1, 2], [3, 4, 5]))


def test_batches_can_be_batched():
    check_pipeline(lambda: ar.range(6).batch(2).batch(2), ints([[0, 1], [2, 3]], [[4, 5]]))


def test_nested_elements_are_stacked_leaf_by_leaf():
    check_pipeline(
        lambda: ar.range(2).map(lambda x: Pair(Sample(np.full(2, x, np.uint8), "n\0"), {"b": (b"\0", x / 2)})).batch(2),
        [
            Pair(
                Sample(np.array([[0, 0], [1, 1]], np.uint8), objects("n\0", "n\0")),
                {"b": (objects(b"\0", b"\0"), np.array([0, 0.5]))},
            )
        ],
    )


def test_unequal_shapes_name_the_field_and_both_shapes_after_the_good_batches():
    sizes = [2, 2, 2, 3]
    batches, error = until_error(ar.from_items([{"a": {"b": np.zeros(n)}} for n in sizes]).batch(2), ar.BatchError)
    assert len(batches) == 1
    assert all(part in str(error) for part in ("['a']['b']", "(2,)", "(3,)", "padded_batch"))


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        (({"a": 1}, {"b": 1}), "structures"),
        (({"a": 1}, {"a": 1, "b": 2}), "structures"),
        (((1, 2), (1, 2, 3)), "structures"),
        (("a", {"a": 1}), "structures"),
        ((1, "a"), "types"),
        ((1.5, None), "types"),
    ],
)
def test_elements_that_do_not_agree_are_refused(elements, words):
    with pytest.raises(ar.BatchError, match=words):
        batch_of(*elements)


@pytest.mark.parametrize("values", [(2**63, 1), (2**63 + 1, -1), (b"a\0", b"\0" * 16), ("a\0", ""), (True, False)])
def test_batch_keeps_values_exactly(values):
    assert plain(batch_of(*values).tolist()) == plain(list(values))


def test_sparse_and_ragged_values_survive_batch_and_unbatch():
    sparse = [ar.Sparse(np.array([[n]]), np.array([n + 1.0]), np.array([n + 1])) for n in range(2)]
    assert batch_of(*sparse).to_dense().tolist() == [[1, 0], [0, 2]]
    assert [row.to_dense().tolist() for row in ar.from_items(sparse).batch(2).unbatch()] == [[1, 0], [0, 2]]
    ragged = [ar.Ragged(np.arange(3), np.array([0, 1, 3])), ar.Ragged(np.arange(1), np.array([0, 1]))]
    assert [row.to_list() for row in ar.from_items(ragged).batch(2).unbatch()] == [[[0], [1, 2]], [[0]]]


@pytest.mark.parametrize(
    "values",
    [
        (np.datetime64("2020"), 1.5),
        tuple(ar.Sparse(np.zeros((1, rank), int), np.ones(1), (2,) * rank) for rank in (1, 2)),
    ],
)
def test_values_that_numpy_cannot_join_name_their_field(values):
    with pytest.raises(ar.BatchError, match=r"Cannot batch .*'odd'"):
        list(ar.from_items([{"odd": value} for value in values]).batch(2))
