"""What the targets for Example and SequenceExample share."""

import functools
from itertools import pairwise
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError

import aiorecords as ar
from aiorecords.formats.example import partitions
from aiorecords.values.items import Batches
from integration.fuzz.harness import SEPARATOR, guarded_records, portable
from tests.support import examples as wire

# Keys of up to 8 bytes and longer ones are compared by different code.
DTYPES = {"i": "int64", "f": "float32", "b": "bytes", "j": "int64", "image/object/label": "int64", "": "float32"}
RAGGED = wire.ragged_specs(DTYPES)
PARTITIONED = [
    {"x": ar.RaggedFeature("float32", "f", [kind("i")]), "y": ar.RaggedFeature("bytes", "b", [kind("j"), kind("i")])}
    for kind in (
        ar.RaggedFeature.RowSplits,
        ar.RaggedFeature.RowLengths,
        ar.RaggedFeature.RowStarts,
        ar.RaggedFeature.RowLimits,
        ar.RaggedFeature.ValueRowIds,
    )
] + [{"x": ar.RaggedFeature("float32", "f", [ar.RaggedFeature.RowLengths("i"), ar.RaggedFeature.UniformRowLength(2)])}]


def parsed_singly(new_decoder, choice, body, batch_size):
    """The records in `body`, their values and the error. Batches, unless of size 0, must fail if single records do."""
    records = body.split(SEPARATOR, 7)
    singles, error = _parsed_consistently(new_decoder, choice, records, 0)
    if batch_size:
        _, batch_error = _parsed_consistently(new_decoder, choice, records, batch_size)
        assert batch_error or not error
    return records, singles, error


def _parsed_consistently(new_decoder, choice, records, batch_size):
    """The elements and the error, once they have proved the same on the portable path. Size 0 is for no batches."""
    items = guarded_records(records)
    if batch_size:
        items = Batches(items, np.array([*range(0, len(records), batch_size), len(records)]))
    # At its real size, each input that comes near this limit would take a second.
    with mock.patch.object(partitions, "MAX_EMPTY_ROWS", 1000):
        elements, error = _decoder(new_decoder, choice, False).decode(items)
        with portable():
            again, same_error = _decoder(new_decoder, choice, True).decode(items)
    if error is not None and not isinstance(error, ar.ParseError):
        raise error
    assert (len(elements) == len(items)) == (error is None)
    assert (exact(elements.tolist()), repr(error)) == (exact(again.tolist()), repr(same_error))
    return elements.tolist(), error


@functools.cache
def _decoder(new_decoder, choice, is_portable):
    return new_decoder(choice)


def exact(value):
    """A form that == compares bit for bit. Making it reads every byte, and checks the rows of a `Ragged`."""
    if isinstance(value, ar.Ragged):
        splits, inner = value.row_splits.tolist(), value.values
        count = len(inner.row_splits) - 1 if isinstance(inner, ar.Ragged) else len(inner)
        assert splits[0] == 0 and splits[-1] == count and all(a <= b for a, b in pairwise(splits))
    if isinstance(value, dict):
        return {key: exact(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(exact, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    return value


def by_protobuf(kind, record):
    try:
        return kind.FromString(record)
    except DecodeError:
        return None


def assert_holds(values, feature):
    """That an array has the values of a protobuf Feature. They are compared as text, for the sake of NaN."""
    assert repr(np.ravel(values).tolist()) == repr(wire.stored(feature)[1])


def random_parts(rng, dtype, count):
    """The wire form of a Feature, usual or not."""
    is_small = dtype == "int64" and rng.random() < 0.5
    values = sorted(rng.choices(range(count + 1), k=count)) if is_small else wire.random_values(rng, dtype, count)
    values = [value[:8] for value in values] if dtype == "bytes" else values
    return wire.odd_feature(rng, dtype, values) if rng.random() < 0.15 else [wire.feature(dtype, values)]


def random_features(rng, count):
    entries = [(name, random_parts(rng, dtype, count)) for name, dtype in DTYPES.items()]
    odd = wire.odd_entry(rng, *rng.choice(entries)) if rng.random() < 0.2 else b""
    return wire.sized(1, b"".join(wire.entry(name, b"".join(parts)) for name, parts in entries) + odd)
