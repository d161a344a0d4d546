"""Rows, however their bytes arrive, and what becomes of bad ones."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiorecords.errors import CorruptRecordError, ParseError
from aiorecords.formats.csv import sniffing
from tests.support.csv_files import read, rows

AB = {"a": int, "b": str}


@pytest.fixture(autouse=True)
def short_head(monkeypatch):
    """Otherwise files as small as these would be held back whole, until their end."""
    monkeypatch.setattr(sniffing, "HEAD_LINES", 1)


def test_csv_spectrum_gives_its_expected_rows(samples):
    paths = sorted((samples / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        assert rows(path.read_bytes(), dict.fromkeys(expected[0], ""), every_way=True) == expected, path.name


@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.text('ab é語,;\t"\r\n\0', max_size=20), st.floats()), max_size=4
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_pythons_csv_writes_is_read_back(table, delimiter, quoting, encoding):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("a", "b", "c"), *table])
    found = rows(file.getvalue().encode(encoding), {"a": int, "b": "", "c": float}, decimal=".", every_way=True)
    assert repr([tuple(row.values()) for row in found]) == repr(table)


@given(st.lists(st.sampled_from(["x", "é", ",", ",", '"', '""', "\n", "\r", "\r\n"]), max_size=25).map("".join))
def test_any_text_is_read_as_pythons_csv_reads_it_or_fails_where_that_does(text):
    expected, is_bad = [], False
    try:
        for fields in csv.reader(io.StringIO(text, newline=""), strict=True):
            if any(fields) or fields == [""]:
                if len(fields) != 2:
                    raise csv.Error
                expected.append(dict(zip("ab", fields, strict=True)))
    except csv.Error:
        is_bad = True
    result = read(f"a,b\n{text}", {"a": "", "b": ""}, every_way=True)
    assert (result.elements, result.error is not None) == (expected, is_bad)


@given(
    st.lists(st.sampled_from([b"1", b"1,x\n", b" ", b"\xff", b",", b'"', b"\n", b"\r", b"e"]), max_size=25).map(
        b"".join
    )
)
def test_skipping_does_not_depend_on_how_corruption_arrives(data):
    assert read(b"a,b\n" + data, AB, skip=True, max_row_bytes=6, every_way=True).error is None


@pytest.mark.parametrize(
    ("row", "kind", "message"),
    [
        (b"1.5,x", ParseError, "line 5, column 1 ('a'): '1.5' is not a valid int64"),
        (b"9223372036854775808,x", ParseError, "out of range for int64"),
        (b",x", ParseError, "column 1 ('a'): the value is missing"),
        (b'2,""', ParseError, "column 2 ('b'): the value is missing"),
        (b"2", ParseError, "line 5: expected 2 fields between ',' but found 1"),
        (b"2,x,", ParseError, "expected 2 fields between ',' but found 3"),
        (b'2,"x"y', ParseError, "column 2 ('b'): text follows a closing quote"),
        (b'2,"x', CorruptRecordError, "column 2 ('b'): a quote is never closed"),
        (b"2,caf\xe9", ParseError, "column 2 ('b'): the text is not valid utf-8. Pass the file's encoding"),
    ],
)
def test_a_bad_row_is_located_and_can_be_skipped(row, kind, message):
    data = b'a,b\r\n\n1,"two\nlines"\n' + row + b"\n3,z\n"
    before, error, *_ = read(data, AB, every_way=True)
    assert before == [{"a": 1, "b": "two\nlines"}]
    assert (type(error), error.url, error.record, error.offset) == (kind, "f", 1, 20)
    assert message in str(error)
    skipping = read(data, AB, skip=True, every_way=True)
    assert ([row["a"] for row in skipping.elements], list(map(str, skipping.skips))) == ([1, 3], [str(error)])


def test_an_unclosed_quote_meets_the_row_limit():
    result = read('a,b\n1,"open\n' + "2,x\n" * 30, AB, max_row_bytes=50, skip=True, every_way=True)
    assert len(result.elements) == 30
    assert [
        "line 2, column 2 ('b'): the row is longer than max_row_bytes=50" in str(skip) for skip in result.skips
    ] == [True]


def test_corruption_in_another_encoding_never_reaches_a_bytes_column():
    assert "not valid cp1252" in str(read(b"a\n\x81\n", {"a": bytes}, encoding="cp1252").error)
    assert rows(b"a\n\x81\n", {"a": bytes}) == [{"a": b"\x81"}]


def test_blank_rows_can_be_kept():
    assert rows('a\n1\n\n""\n2\n', {"a": 0}, every_way=True) == [{"a": 1}, {"a": 0}, {"a": 2}]
    assert rows("\n1\n\n2\n", [0], skip_blank_rows=False, every_way=True) == [(0,), (1,), (0,), (2,)]
    assert rows("1,2\n,\n", [0, 7], skip_blank_rows=False) == [(1, 2), (0, 7)]


def test_quotes_can_be_plain_text():
    assert rows('a,b\n1,5" disk\n', AB)[0]["b"] == '5" disk'
    assert rows('a,b\n1,"x\n', AB, quoting=False)[0]["b"] == '"x'


def test_values_that_share_objects_stay_distinct():
    words = [f"{'x' * (n % 19)}{n % 5003}{chr(0) * (n % 3)}" for n in range(30_000)]
    assert [row["a"] for row in rows("\n".join(["a", *words]), {"a": str})] == words
