import enum
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aiorecords as ar
from aiorecords.errors import ArgumentTypeError, EncodeError
from aiorecords.formats.example import encode
from aiorecords.values.composite import Ragged, Sparse
from tests.support.tfrecords import unframed

INTS = st.one_of(st.integers(-(2**63), 2**63 - 1), st.integers(0, 63).map(lambda bits: 2**bits - 1))
FLOATS = st.floats(width=32, allow_nan=False)
BYTES = st.binary(max_size=200)
KINDS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
ROWS = st.sampled_from([INTS, FLOATS, BYTES]).flatmap(lambda kind: st.lists(st.lists(kind, max_size=20), max_size=6))


def feature(values):
    return ar.Feature(**({KINDS[type(values[0])]: {"value": values}} if values else {}))


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def stored(value):
    return ar.Example.FromString(ar.encode_example({"x": value})).features.feature["x"]


def stored_rows(column):
    data = b"".join(chunk.data for chunk in encode.frame_columns({"x": column}))
    return [values_of(ar.Example.FromString(record).features.feature["x"]) for record in unframed(data)]


@given(st.text(max_size=150), st.one_of(*(st.lists(kind, max_size=40) for kind in (INTS, FLOATS, BYTES))))
def test_an_example_has_the_bytes_that_protobuf_gives(name, values):
    def expected(values):
        return ar.Example(features={"feature": {name: feature(values)}}).SerializeToString()

    assert ar.encode_example({name: values}) == expected(values)
    for value in values[:3]:
        assert ar.encode_example({name: value}) == expected([value])


def test_columns_of_single_numbers_have_the_bytes_that_protobuf_gives_for_names_of_any_length():
    integers = np.array([-1, *(2**bits - 1 for bits in range(64))])
    for name in ("n" * size for size in range(130)):
        for column in (integers, integers.astype(np.float32), np.repeat(integers, 2)[::2]):
            data = b"".join(chunk.data for chunk in encode.frame_columns({name: column}))
            messages = [ar.Example(features={"feature": {name: feature([value])}}) for value in column.tolist()]
            assert unframed(data) == [message.SerializeToString() for message in messages]


@given(st.dictionaries(st.text(max_size=3), ROWS, max_size=3))
def test_protobuf_reads_the_steps_of_a_sequence_example(lists):
    message = ar.SequenceExample.FromString(ar.encode_sequence_example({"id": 7}, lists))
    assert values_of(message.context.feature["id"]) == [7]
    assert {
        name: list(map(values_of, steps.feature)) for name, steps in message.feature_lists.feature_list.items()
    } == lists


@given(ROWS)
def test_every_form_of_a_column_gives_its_rows(rows):
    flat = [value for row in rows for value in row]
    values = np.array(flat, object if flat and isinstance(flat[0], bytes) else None)
    ragged = Ragged(values, np.cumsum([0, *map(len, rows)]).astype(np.int32))
    indices = np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))], np.int64).reshape(-1, 2)
    sparse = Sparse(indices[::-1], values[::-1], np.array([len(rows), 20]))
    for column in (rows, tuple(map(tuple, rows)), ragged, ragged.rows(), sparse):
        assert stored_rows(column) == rows
    assert stored_rows(flat) == stored_rows(values) == [[value] for value in flat]


def test_a_large_batch_comes_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr(encode, "FRAME_CHUNK_BYTES", 1000)
    grid = np.arange(1200).reshape(2, 3, 200).T
    assert stored_rows(grid) == grid.reshape(200, 6).tolist()
    assert stored_rows(Ragged(grid, np.arange(0, 201, 2))) == grid.reshape(100, 12).tolist()
    assert max(len(chunk.data) for chunk in encode.frame_columns({"x": grid})) < 1000


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, [1]),
        ([np.True_, 2, np.uint64(2**63 - 1)], [1, 2, 2**63 - 1]),
        (enum.IntEnum("Label", "cat").cat, [1]),
        (np.array([[1, 2], [3, 4]], ">i2").T, [1, 3, 2, 4]),
        ([np.array([1, 2]), (3, 4)], [1, 2, 3, 4]),
        (range(3), [0, 1, 2]),
        (np.array(5), [5]),
        (np.arange(4).reshape(2, 2).T, [0, 2, 1, 3]),
        (np.float32(0.5), [0.5]),
        (np.bytes_(b"a"), [b"a"]),
        (0.1, [float(np.float32(0.1))]),
        (-math.inf, [-math.inf]),
        (3.4028235e38, [float(np.finfo(np.float32).max)]),
        ([1, 2.5, 2**40], [1.0, 2.5, 2.0**40]),
        (np.float16(1.5), [1.5]),
        ("é", ["é".encode()]),
        ([b"a\0", "b", bytearray(b"c"), memoryview(b"d")], [b"a\0", b"b", b"c", b"d"]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (np.array([[b"a\0"], [b""]], object), [b"a\0", b""]),
        (Sparse(np.array([[0], [1]]), np.array([4, 5]), np.array([2])), [4, 5]),
        ([], []),
    ],
)
def test_values_are_stored_as_their_kind(value, expected):
    assert stored(value) == feature(expected)


def test_nan_and_the_kind_of_an_empty_array_are_kept():
    assert math.isnan(values_of(stored(math.nan))[0])
    assert stored(np.zeros(0, np.float32)).WhichOneof("kind") == "float_list"


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (2**63, "does not fit in an int64"),
        ([1, -(2**63) - 1], "does not fit in an int64"),
        (np.array([2**63], np.uint64), "does not fit in an int64"),
        (np.uint64(2**63), "does not fit in an int64"),
        (1e39, "too large for a float32"),
        (np.array([-1e300]), "too large for a float32"),
        ([0.5, 2**24 + 1], "no float32 equals it"),
        ([np.array([0.5]), np.array([2**24 + 1])], "no float32 equals it"),
        ([1, "a"], "cannot share"),
        (None, "None"),
        (1j, "complex"),
        (np.array([1j], np.complex64), "complex"),
        (np.array(["2020"], "datetime64[Y]"), "datetime"),
        (np.timedelta64(1, "s"), "timedelta"),
        ({1, 2}, "set"),
        ({"a": 1}, "dict"),
        ("\ud800", "surrogate"),
        ([[1], [2, 3]], "unequal length"),
        (Ragged(np.arange(3), np.array([0, 1, 3])), "unequal length"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
    ],
)
def test_a_value_that_cannot_be_stored_exactly_is_refused(value, problem):
    with pytest.raises(EncodeError, match=f"^feature 'x': .*{problem}"):
        ar.encode_example({"ok": 1, "x": value})
    with pytest.raises(EncodeError, match=f"^feature 'x': .*{problem}"):
        encode.frame_columns({"x": [value]})


@pytest.mark.parametrize(
    ("batch", "problem"),
    [
        ({}, "at least one column"),
        ({1: [1]}, "name must be a str"),
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows, but feature 'a' has 2"),
        ({"a": "text"}, "an entry for each row"),
        ({"a": np.array(1)}, "an entry for each row"),
        ({"a": Ragged(np.arange(3), np.array([0, 2, 1, 3]))}, "row_splits"),
        ({"a": Ragged(np.arange(3), np.array([0, 2]))}, "row_splits"),
        ({"a": Ragged(Ragged(np.arange(3), np.array([0, 1, 3])), np.array([0, 2]))}, "inner rows"),
        ({"a": Sparse(np.array([[0, 4]]), np.array([1]), np.array([1, 5]))}, "positions"),
        ({"a": Sparse(np.array([[3, 0]]), np.array([1]), np.array([1, 5]))}, "positions"),
    ],
)
def test_a_malformed_batch_is_refused(batch, problem):
    with pytest.raises(EncodeError, match=problem):
        encode.frame_columns(batch)


def test_features_must_be_a_dict_with_text_for_names():
    with pytest.raises(ArgumentTypeError, match="not list"):
        ar.encode_example([1])
    with pytest.raises(EncodeError, match="name must be a str"):
        ar.encode_example({b"x": 1})
