"""Examples, singly and in batches, without a spec and with every kind of one. protobuf is the oracle."""

import random

import aiorecords as ar
from aiorecords.formats.example.decode import ExampleDecoder
from integration.fuzz.harness import SEPARATOR, controls
from integration.fuzz.parsing import (
    DTYPES,
    PARTITIONED,
    RAGGED,
    assert_holds,
    by_protobuf,
    exact,
    parsed_singly,
    random_features,
)

FLAT = [
    None,
    RAGGED,
    {name: ar.FixedLenFeature((1,), dtype) for name, dtype in DTYPES.items()},
    {name: ar.FixedLenFeature((2, 2), dtype) for name, dtype in DTYPES.items()},
    {name: ar.FixedLenSequenceFeature((2,), dtype, allow_missing=True) for name, dtype in DTYPES.items()},
]
SPECS = [
    *FLAT,
    {name: ar.FixedLenFeature((), dtype, b"?" if dtype == "bytes" else 7) for name, dtype in DTYPES.items()},
    {"i": ar.FixedLenFeature((80,), "int64")},
    {name: ar.VarLenFeature(dtype) for name, dtype in DTYPES.items()},
    {"b": ar.RawFeature((2, 2), "int16")},
    {"b": ar.RawFeature((8,), "bool")},
    {"x": ar.SparseFeature(["i", "j"], "f", "float32", [5, 9]), "y": ar.SparseFeature("i", "b", "bytes", 5)},
    *PARTITIONED,
]


def seeds():
    rng = random.Random(0)
    for choice in range(len(SPECS)):
        for count in (0, 1, 1, 2, 4):
            records = [random_features(rng, count) for _ in range(rng.randint(1, 3))]
            yield bytes([choice, rng.randrange(4)]) + SEPARATOR.join(records)
        for limit in (29, 64):  # Runs of short varints have a decoder of their own.
            yield bytes([choice, 0]) + ar.encode_example({"i": [rng.getrandbits(bits % limit) for bits in range(80)]})


def check(data):
    choice, batch_size, body = controls(data, 2)
    choice %= len(SPECS)
    records, singles, error = parsed_singly(_decoder, choice, body, batch_size % 4)
    for record, values in zip(records, singles, strict=False):
        assert exact(ar.parse_example(record, SPECS[choice])) == exact(values)
        if choice < len(FLAT) and (message := by_protobuf(ar.Example, record)) is not None:
            features = message.features.feature
            assert values.keys() == set(SPECS[choice] or features)
            for name in values:
                assert_holds(values[name], features[name])
    if error and choice == 0 and (message := by_protobuf(ar.Example, records[len(singles)])) is not None:
        message.DiscardUnknownFields()
        ar.parse_example(message.SerializeToString())


def _decoder(choice):
    return ExampleDecoder(SPECS[choice])
