import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import plain, until_error


def batch_of(*elements):
    (batch,) = ar.from_items(elements).batch(len(elements))
    return batch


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


def test_padding_text_and_several_dimensions():
    elements = [(["a"], [b"b"], np.ones((1, 2), np.uint8)), (["c", "d"], [], np.ones((2, 1), np.uint8))]
    ((text, raw, image),) = ar.from_items(elements).padded_batch(2)
    assert text.tolist() == [["a", ""], ["c", "d"]]
    assert raw.tolist() == [[b"b"], [b""]]
    assert plain(image) == plain(np.array([[[1, 1], [0, 0]], [[1, 0], [1, 0]]], np.uint8))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"padded_shapes": {"t": [2]}}, r"\['t'\] to the shape \(2,\).*needs \(3,\)"),
        ({"padded_shapes": {"typo": [4]}}, "names 'typo'"),
        ({"padding_values": -1}, "with -1: it holds uint8"),
        ({"padding_values": 0.5}, "with 0.5"),
        ({"padding_values": [1, 2]}, r"with \[1, 2\]"),
        ({"padding_values": np.array([1, 2])}, "with array"),
    ],
)
def test_padding_never_cuts_or_casts(options, words):
    with pytest.raises(ar.BatchError, match=words):
        list(ar.from_items([{"t": np.ones(3, np.uint8)}]).padded_batch(1, **options))


def test_unbatch_names_fields_of_unequal_length():
    with pytest.raises(ar.BatchError, match=r"\['a'\] has 2 and field \['b'\] has 3"):
        list(ar.from_items([{"a": np.zeros(2), "b": np.zeros(3)}]).unbatch())


@pytest.mark.parametrize("shapes", ["a", 2.5, [2.5], {"t": ["x"]}])
def test_padded_shapes_that_are_no_sizes_are_refused_when_the_pipeline_is_built(shapes):
    with pytest.raises(ar.ArgumentTypeError, match="padded_shapes must hold"):
        ar.range(3).padded_batch(2, padded_shapes=shapes)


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
