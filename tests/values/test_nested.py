"""Elements with reference cycles."""

import dataclasses

import pytest

import aiorecords as ar


@dataclasses.dataclass(eq=False)
class Node:
    parent: object
    children: list


def tree(_=None):
    root = Node(None, [])
    root.children += [Node(root, []) for _ in range(5)]
    return root


@pytest.mark.parametrize(
    "dataset",
    [
        ar.range(1).map(tree),
        ar.range(1).map(tree).cache(),
        ar.from_items([tree()]),
        ar.from_generator(lambda: iter([tree()])),
    ],
)
def test_an_element_may_have_a_cycle(dataset):
    (root,) = dataset
    assert root.children[0].parent is root


def test_an_element_with_a_cycle_is_not_cached_on_disk(tmp_path):
    elements = iter(ar.from_items([1, tree()]).cache(tmp_path, key="trees"))
    assert next(elements) == 1
    with pytest.raises(ar.EncodeError, match="cannot store a value"):
        next(elements)


class Sizeless:
    @property
    def nbytes(self):
        raise RuntimeError("nbytes is not defined for sparse tensors")


@pytest.mark.parametrize(
    "dataset",
    [
        ar.range(50).map(lambda _: Sizeless()).ignore_errors(),
        ar.range(50).scan(0, lambda carry, _: (carry, {"x": Sizeless()})),
        ar.from_generator(lambda: (Sizeless() for _ in range(50))),
    ],
)
def test_an_element_may_refuse_to_tell_its_size(dataset):
    assert len(list(dataset)) == 50
