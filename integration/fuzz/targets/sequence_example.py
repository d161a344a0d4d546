"""SequenceExamples, singly and in batches, and the schemaless parse that infers their specs. protobuf is the oracle."""

import random

import aiorecords as ar
from aiorecords.formats.example import schemaless
from aiorecords.formats.example.decode import SequenceExampleDecoder
from integration.fuzz.harness import SEPARATOR, controls, guarded_records
from integration.fuzz.parsing import (
    DTYPES,
    PARTITIONED,
    RAGGED,
    assert_holds,
    by_protobuf,
    exact,
    parsed_singly,
    random_features,
    random_parts,
)
from tests.support import examples as wire

FLAT = [
    RAGGED,
    {name: ar.FixedLenSequenceFeature((1,), dtype) for name, dtype in DTYPES.items()},
    {name: ar.FixedLenSequenceFeature((2,), dtype, allow_missing=True) for name, dtype in DTYPES.items()},
]
SPECS = [*FLAT, {name: ar.VarLenFeature(dtype) for name, dtype in DTYPES.items()}, *PARTITIONED]


def seeds():
    rng = random.Random(0)
    for choice in range(len(SPECS)):
        for count in (0, 1, 1, 2, 3):
            records = [_random_record(rng, count) for _ in range(rng.randint(1, 2))]
            yield bytes([choice, rng.randrange(4)]) + SEPARATOR.join(records)
    yield bytes(2) + ar.encode_sequence_example({"i": 1}, {"i": [[3**power for power in range(39)], [], [-1] * 9]})


def check(data):
    choice, batch_size, body = controls(data, 2)
    choice %= len(SPECS)
    records, singles, _ = parsed_singly(_decoder, choice, body, batch_size % 4)
    if not batch_size % 4:
        exact(schemaless.find_groups(guarded_records(records), with_lists=True))
    for record, (context, lists, _) in zip(records, singles, strict=False):
        if choice < len(FLAT) and (message := by_protobuf(ar.SequenceExample, record)) is not None:
            for name in DTYPES:
                assert_holds(context[name], message.context.feature[name])
                rows = lists[name].rows() if isinstance(lists[name], ar.Ragged) else lists[name]
                for row, step in zip(rows, message.feature_lists.feature_list[name].feature, strict=True):
                    assert_holds(row, step)


def _decoder(choice):
    return SequenceExampleDecoder(RAGGED if choice < len(FLAT) else None, SPECS[choice])


def _random_record(rng, count):
    entries = []
    for name, dtype in DTYPES.items():
        steps = [wire.sized(1, b"".join(random_parts(rng, dtype, count))) for _ in range(rng.choice([0, 2, 2, 2]))]
        entries.append(wire.odd_entry(rng, name, steps) if rng.random() < 0.1 else wire.entry(name, b"".join(steps)))
    return random_features(rng, 1) * rng.randint(0, 1) + wire.sized(2, b"".join(entries))
