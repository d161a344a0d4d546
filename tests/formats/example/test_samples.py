"""Files that other programs wrote give the values that TensorFlow read from them."""

import hashlib
import json
import struct
import zlib

import numpy as np

import aiorecords as ar
from aiorecords.formats.example.schema import Schema
from aiorecords.formats.records import Records
from tests.support.tfrecords import unframed

DTYPES = {"bytes": "bytes", "float": "float32", "int64": "int64"}


def files(samples, kind):
    for name, expected in json.loads((samples / "tfrecord-expected.json").read_text()).items():
        if expected["kind"] == kind and expected["record_count"]:
            data = (samples / "tfrecord" / name).read_bytes()
            yield unframed(data if expected["compression"] == "none" else zlib.decompress(data, 47)), expected


def flat(value):
    while isinstance(value, ar.Ragged):
        value = value.values
    return value.reshape(-1)


def digest(values):
    if values.dtype == object:
        return hashlib.sha256(b"".join(struct.pack("<Q", len(value)) + value for value in values)).hexdigest()
    return hashlib.sha256(values.tobytes()).hexdigest()


def typed(features):
    return {name: facts for name, facts in features.items() if facts["kind"]}


def specs_of(features):
    return {name: ar.RaggedFeature(DTYPES[facts["kind"]]) for name, facts in typed(features).items()}


def check(parsed, features):
    assert {name: (len(flat(parsed[name])), digest(flat(parsed[name]))) for name in typed(features)} == {
        name: (facts["total_values"], facts["sha256"]) for name, facts in typed(features).items()
    }


def schema_of(records):
    schema = Schema()
    schema.add(Records.of(records))
    return schema


def test_examples_give_the_expected_values_with_and_without_a_spec(samples):
    found = list(files(samples, "example"))
    assert found
    for records, expected in found:
        features = expected["features"]
        ragged = ar.parse_example(records, specs_of(features))
        for parsed in (
            ragged,
            ar.parse_example(records),
            ar.parse_example(records, schema_of(records).feature_specs()),
        ):
            check(parsed, features)
        assert ar.parse_example(records).keys() == features.keys()
        for name, facts in typed(features).items():
            lengths = np.diff(ragged[name].row_splits)
            assert (lengths.min(), lengths.max()) == (facts["min_per_record"], facts["max_per_record"])


def test_sequence_examples_give_the_expected_values(samples):
    found = list(files(samples, "sequence_example"))
    assert found
    for records, expected in found:
        context, lists = expected["context"], expected["feature_lists"]
        parsed_context, parsed_lists, _ = ar.parse_sequence_example(records, specs_of(context), specs_of(lists))
        check(parsed_context, context)
        check(parsed_lists, lists)
        _, _, lengths = ar.parse_sequence_example(records, None, schema_of(records).list_specs())
        for name, facts in typed(lists).items():
            assert parsed_lists[name].row_splits[-1] == facts["total_steps"]
            assert name not in lengths or lengths[name].sum() == facts["total_steps"]
