"""Parsing inside a pipeline."""

import pytest

import aiorecords as ar
from tests.support.examples import example, floats, ints, plain, sequence_example, strings
from tests.support.tfrecords import framed

FIXED = {"id": ar.FixedLenFeature((), "int64"), "name": ar.FixedLenFeature((), "bytes")}
TOKENS = {"tokens": ar.FixedLenSequenceFeature((), "int64", allow_missing=True)}
RECORDS = [example(id=ints(n), name=strings(b"%d\0" % n), tokens=ints(*range(n % 5))) for n in range(100)]


def read(folder, records):
    (folder / "data").write_bytes(framed(records))
    return ar.read_tfrecord(folder / "data")


@pytest.mark.parametrize(
    ("features", "batch"),
    [(FIXED, "batch"), (TOKENS, "padded_batch"), ({"tokens": ar.VarLenFeature("int64")}, "batch")],
    ids=["fixed", "padded", "sparse"],
)
def test_parsing_before_and_after_batching_agree_with_the_function(tmp_path, features, batch):
    ds = read(tmp_path, RECORDS)
    expected = [ar.parse_example(RECORDS[start : start + 7], features) for start in range(0, 100, 7)]
    assert plain(list(ds.batch(7).parse_example(features))) == plain(expected)
    assert plain(list(getattr(ds.parse_example(features), batch)(7))) == plain(expected)


def test_sequence_examples_padded_later_agree_with_a_parsed_batch(tmp_path):
    ds = read(tmp_path, [sequence_example({"id": ints(n)}, tokens=[ints(n)] * (n % 4)) for n in range(20)])
    specs = {"id": FIXED["id"]}, TOKENS
    early, late = ds.batch(6).parse_sequence_example(*specs), ds.parse_sequence_example(*specs).padded_batch(6)
    assert plain(list(early)) == plain(list(late))
    assert next(iter(early))[2]["tokens"].tolist() == [0, 1, 2, 3, 0, 1]


def test_a_bad_record_is_named_after_a_shuffle_and_earlier_batches_arrive(tmp_path):
    ds = read(tmp_path, [*RECORDS, example(id=floats(1)), *RECORDS]).shuffle(20, seed=1).batch(10).parse_example(FIXED)
    seen = []
    with pytest.raises(ar.ParseError, match="data: record 100 at byte .* 'id' has the wrong type") as caught:
        for batch in ds:
            seen += batch["id"].tolist()
    assert caught.value.offset == len(framed(RECORDS))
    assert len(seen) >= 80
