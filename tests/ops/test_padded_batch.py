import numpy as np
import pytest

import aiorecords as ar
from tests.support.elements import ints, sequences
from tests.support.pipelines import check_pipeline, plain


def test_pads_to_the_longest():
    check_pipeline(lambda: sequences().take(3).padded_batch(2), ints([[1, 0, 0, 0], [1, 2, 3, 4]], [[1, 2]]))


def test_pads_to_given_shapes_with_given_values():
    check_pipeline(
        lambda: ar.from_items([{"t": [1], "n": 1}, {"t": [], "n": 0}]).padded_batch(2, {"t": [3]}, {"t": -1}),
        [{"t": np.array([[1, -1, -1], [-1, -1, -1]]), "n": np.array([1, 0])}],
    )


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


@pytest.mark.parametrize("shapes", ["a", 2.5, [2.5], {"t": ["x"]}])
def test_padded_shapes_that_are_no_sizes_are_refused_when_the_pipeline_is_built(shapes):
    with pytest.raises(ar.ArgumentTypeError, match="padded_shapes must hold"):
        ar.range(3).padded_batch(2, padded_shapes=shapes)
