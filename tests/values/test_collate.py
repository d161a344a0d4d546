"""What elements may be made of, and that batching keeps it."""

import dataclasses

import numpy as np
import pytest

import aiorecords as ar

HASH = 2**63 + 1


@dataclasses.dataclass(eq=False)
class Node:
    parent: object
    children: list


def tree(_=None):
    root = Node(None, [])
    root.children += [Node(root, []) for _ in range(5)]
    return root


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


@pytest.mark.parametrize(
    "dataset",
    [
        ar.range(1).map(tree),
        ar.range(1).map(tree).cache(),
        ar.from_items([tree()]),
        ar.from_generator(lambda: iter([tree()])),
    ],
)
def test_an_element_may_hold_itself(dataset):
    (root,) = dataset
    assert root.children[0].parent is root


def test_an_element_that_holds_itself_is_not_cached_on_disk(tmp_path):
    elements = iter(ar.from_items([1, tree()]).cache(tmp_path, key="trees"))
    assert next(elements) == 1
    with pytest.raises(ar.EncodeError, match="holds itself"):
        next(elements)
