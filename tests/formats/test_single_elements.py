"""Calls on single rows and records reuse their parser, and give what a batch of one gives."""

import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import plain

RECORD = ar.encode_example({"i": 3, "f": [0.5, 2.0], "b": b"abcd", "pair": [b"", b"x" * 3000], "one": 1.5})
SPEC = {
    "b": ar.FixedLenFeature((), "bytes"),
    "f": ar.FixedLenFeature((2, 1), "float32"),
    "i": ar.FixedLenFeature((), "int64"),
    "pair": ar.FixedLenFeature((2,), "bytes"),
    "absent": ar.FixedLenFeature((), "bytes", b"?"),
    "one": ar.FixedLenFeature((), "float32"),
}


@pytest.mark.parametrize(
    "spec",
    [SPEC, *({"b": ar.RawFeature(shape, dtype), "i": SPEC["i"]} for shape, dtype in [((), "u4"), ((2,), ">i2")])],
)
def test_a_record_gives_the_row_of_a_batch(spec):
    row = {name: column[0] for name, column in ar.parse_example([RECORD], spec).items()}
    for _ in range(2):
        assert plain(ar.parse_example(RECORD, spec)) == plain(row) and list(ar.parse_example(RECORD, spec)) == list(
            spec
        )
    with pytest.raises(ar.ParseError, match="missing"):
        ar.parse_example(b"", spec)


def test_features_that_are_changed_in_place_take_effect():
    spec = {"i": SPEC["i"]}
    assert ar.parse_example(RECORD, spec) == {"i": 3}
    spec["i"] = ar.FixedLenFeature((1,), "int64")
    assert ar.parse_example(RECORD, spec)["i"].shape == (1,)


@pytest.mark.parametrize("columns", [[int, 0.5, "?", b"-", bool], ["int8", np.float32(1), str, b"", False]])
@pytest.mark.parametrize("row", ['1,,"a ""é""",,true\r\n', b'-7,2.5,x,"\xff""",0'])
def test_a_row_is_the_same_the_second_time(columns, row):
    first = ar.decode_csv(row, columns, na_values=[repr(row)])  # An option that no earlier call had.
    assert plain(ar.decode_csv(row, columns, na_values=[repr(row)])) == plain(first)
    assert list(first) == [column[0] for column in ar.decode_csv([row], columns)]
    for bad in ("1,2", "x,,,,", "1,2,a,b,0\n1,2,a,b,0", b"1,2,\xff,b,0", ""):
        with pytest.raises(ar.ParseError):
            ar.decode_csv(bad, columns, na_values=[repr(row)])


def test_defaults_that_are_equal_or_changed_in_place_are_told_apart():
    columns = [[0], "a"]
    for default in (0, 0.0, False, np.float32(0), 0):
        columns[0][0] = default
        for _ in range(2):
            assert type(ar.decode_csv(",x", columns)[0]) is type(default)


def test_short_strings_keep_their_values_when_shared():
    values = [bytes([n % 3]) * (n % 19) + b"%d" % (n % 5) * (n % 2) for n in range(3000)]
    records = [ar.encode_example({"b": value}) for value in values]
    assert ar.decode_csv([f"{n % 5}" for n in range(99)], [str])[0][1] == "1"
    assert ar.parse_example(records, {"b": SPEC["b"]})["b"].tolist() == values


def test_a_default_of_a_subclass_of_str_gives_str_every_time():
    assert [ar.decode_csv("1,cat", [int, np.str_("unknown")]) for _ in range(3)] == [(1, "cat")] * 3
