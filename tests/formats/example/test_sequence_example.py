import pickle

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.errors import ParseError
from aiorecords.formats.example.decode import SequenceExampleDecoder
from aiorecords.formats.records import Records
from aiorecords.values.items import Batches
from tests.support.examples import floats, ints, plain, sequence_example, strings

CONTEXT = {"x": ar.FixedLenFeature((), "int64")}
LISTS = {
    "x": ar.FixedLenSequenceFeature((2,), "float32", allow_missing=True),
    "words": ar.VarLenFeature("bytes"),
    "ids": ar.RaggedFeature("int64"),
}
RECORDS = [
    sequence_example({"x": ints(1)}, x=[floats(1, 2), floats(3, 4)], words=[b"", strings(b"a", b"b")], ids=[ints(5)]),
    sequence_example({"x": ints(2)}, ids=[ints(), ints(6, 7)]),
]
WORDS = np.array([b"a", b"b"], object)


def test_a_batch_is_padded_and_comes_with_its_lengths():
    lists = {
        "x": np.float32([[[1, 2], [3, 4]], [[0, 0], [0, 0]]]),
        "words": ar.Sparse(np.int64([[0, 1, 0], [0, 1, 1]]), WORDS, np.int64([2, 2, 2])),
        "ids": ar.Ragged(ar.Ragged(np.int64([5, 6, 7]), np.int32([0, 1, 1, 3])), np.int32([0, 1, 3])),
    }
    expected = {"x": np.int64([1, 2])}, lists, {"x": np.int64([2, 0])}
    assert plain(ar.parse_sequence_example(RECORDS, CONTEXT, LISTS)) == plain(expected)


def test_one_record_has_no_batch_dimension():
    lists = {
        "x": np.float32([[1, 2], [3, 4]]),
        "words": ar.Sparse(np.int64([[1, 0], [1, 1]]), WORDS, np.int64([2, 2])),
        "ids": ar.Ragged(np.int64([5]), np.int32([0, 1])),
    }
    expected = {"x": np.int64(1)}, lists, {"x": np.int64(2)}
    assert plain(ar.parse_sequence_example(RECORDS[0], CONTEXT, LISTS)) == plain(expected)


def test_a_sequence_example_parses_as_its_context():
    assert ar.parse_example(RECORDS[1], CONTEXT) == {"x": 2}
    assert ar.parse_sequence_example(RECORDS[1], CONTEXT) == ({"x": 2}, {}, {})


def test_an_element_does_not_depend_on_its_chunk():
    decoder, values = pickle.loads(pickle.dumps(SequenceExampleDecoder(CONTEXT, LISTS))), RECORDS + RECORDS[::-1]
    singles = [ar.parse_sequence_example(value, CONTEXT, LISTS) for value in values]
    batches = [ar.parse_sequence_example(part, CONTEXT, LISTS) for part in (values[:1], values[1:3], values[3:])]
    assert plain(decoder.decode(Records.of(values)).items.tolist()) == plain(singles)
    assert plain(decoder.decode(Batches(Records.of(values), np.int64([0, 1, 3, 4]))).items.tolist()) == plain(batches)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (sequence_example(), "feature list 'x' is missing"),
        (
            sequence_example(x=[ints(1), ints(1, 2)]),
            "step 1 of feature list 'x' has the wrong length: expected 1 int64",
        ),
        (sequence_example(x=[b""]), "step 0 of feature list 'x' has the wrong length"),
        (sequence_example(x=[ints(1), ints(1), floats(1)]), "step 2 .* expected int64, but found float32"),
        (sequence_example(x=[b"\xff"]), "step 0 of feature list 'x' is malformed"),
        (b"\x12\x05", "not a valid SequenceExample"),
    ],
)
def test_a_bad_step_is_named_and_the_batches_before_it_are_delivered(bad, message):
    decoder = SequenceExampleDecoder(None, {"x": ar.FixedLenSequenceFeature((), "int64")})
    good = sequence_example(x=[ints(4)])
    batches, error = decoder.decode(Batches(Records.of([good, good, good, bad]), np.int64([0, 2, 4])))
    assert [lists["x"].tolist() for _, lists, _ in batches.tolist()] == [[[4], [4]]]
    with pytest.raises(ParseError, match=f"record 1 of the batch: .*{message}"):
        raise error
