import pytest

import aiorecords as ar
from aiorecords.errors import ParseError
from aiorecords.formats.example.schema import FeatureSummary, Schema
from aiorecords.formats.records import Records
from tests.support.examples import example, floats, ints, sequence_example, strings


def schema_of(*records):
    schema = Schema()
    for record in records:
        schema.add(Records.of([record]))
    return schema


def test_only_what_never_varies_gets_a_fixed_shape():
    always = {"id": ints(1), "box": floats(1, 2), "empty": ints(), "untyped": b""}
    schema = schema_of(
        example(**always, words=strings(b"a"), rare=ints(1)), example(**always, words=strings(b"a", b""))
    )
    expected = {
        "box": ar.FixedLenFeature((2,), "float32"),
        "empty": ar.RaggedFeature("int64"),
        "id": ar.FixedLenFeature((), "int64"),
        "rare": ar.RaggedFeature("int64"),
        "words": ar.RaggedFeature("bytes"),
    }
    assert schema.feature_specs() == expected == eval(repr(schema.feature_specs()), {"ar": ar})
    assert schema.features["words"] == FeatureSummary({"bytes": 2}, 2, min_length=1, max_length=2)


def test_feature_lists_are_summed_up_by_step():
    schema = schema_of(
        sequence_example(frames=[floats(1, 2)] * 3, ids=[ints(1), b""]), sequence_example(frames=[], ids=[ints(1)])
    )
    assert schema.list_specs() == {
        "frames": ar.FixedLenSequenceFeature((2,), "float32", allow_missing=True),
        "ids": ar.RaggedFeature("int64"),
    }
    assert schema.feature_lists["frames"] == FeatureSummary({"float32": 3}, 2, 2, 2)
    assert schema.feature_lists["ids"] == FeatureSummary({"int64": 2}, 2, 0, 1)


def test_a_feature_of_two_types_has_no_spec():
    with pytest.raises(ParseError, match="'x': .* found float32 in 1 and int64 in 2"):
        schema_of(example(x=ints(1)), example(x=floats(1)), example(x=ints(1))).feature_specs()


def test_a_malformed_record_is_an_error():
    with pytest.raises(ParseError, match="not a valid Example"):
        schema_of(b"\xff")
