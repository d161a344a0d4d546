import decimal
import random
from fractions import Fraction

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.errors import Error, ParseError


def hard_numbers(dtype, count=1500):
    """Numbers in many forms, among them those on, and just beside, the midpoint of two neighbours."""
    chance = random.Random(0)
    texts = [
        "0",
        "-0.0",
        ".5",
        "5.",
        "1e-400",
        "0e999999999999999999999",
        "4.9e-324",
        "1e-45",
        "0." + "0" * 900 + "1e900",
    ]
    for _ in range(count):
        power = chance.choice([chance.randint(-9, 18), chance.randint(-44, 37)])
        value = dtype(chance.uniform(-1, 1) * 10.0**power)
        with decimal.localcontext(prec=1200):
            middle = (decimal.Decimal(float(value)) + decimal.Decimal(float(np.nextafter(value, dtype(np.inf))))) / 2
            texts += [str(value), f"{value:.6f}", f"{value:.18e}", f"{middle:f}", f"{middle:.{chance.randint(5, 21)}e}"]
            texts.append(f"{middle:.900f}1")
    return texts


def test_float64_is_pythons():
    texts = [*hard_numbers(np.float64), "1.7976931348623157e308", "2.2250738585072011e-308", "inf", "-Infinity"]
    assert ar.decode_csv(texts, [float])[0].tobytes() == np.array(list(map(float, texts))).tobytes()


def test_float32_is_rounded_once():
    texts = [text for text in hard_numbers(np.float32, 500) if "e9999" not in text]
    for text, value in zip(texts, ar.decode_csv(texts, ["float32"])[0], strict=True):
        near = [np.nextafter(value, np.float32(toward)) for toward in (-np.inf, np.inf)]
        best = min([value, *near], key=lambda each: (abs(Fraction(float(each)) - Fraction(text)), each.view("u4") % 2))
        assert value == best, text


@pytest.mark.parametrize("dtype", [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)])
def test_integers_fill_their_type_and_no_more(dtype):
    limits = np.iinfo(dtype)
    (values,) = ar.decode_csv([str(limits.min), f" +{limits.max} ", "0" * 30 + "7", "12.00", "-0"], [dtype])
    assert (values.dtype, values.tolist()) == (dtype, [limits.min, limits.max, 7, 12, 0])
    for value in (limits.min - 1, limits.max + 1, 10**40):
        with pytest.raises(ParseError, match="out of range"):
            ar.decode_csv(str(value), [dtype])


@pytest.mark.parametrize(
    "text", ["1_0", "0x10", "1e", "1e+", "e5", "+", "1.2.3", "1 2", "+-1", "١", "1\05", "1e39", "true"]
)
def test_what_is_not_a_number_is_refused(text):
    for kind in (int, "float32"):
        with pytest.raises(ParseError, match="column 1"):
            ar.decode_csv(text, [kind])


def test_one_row_gives_scalars_and_a_batch_gives_arrays():
    columns = {"n": int, "x": 0.5, "s": "?", "raw": bytes, "ok": bool}
    assert ar.decode_csv('1,,"a,""b""",é,Yes\r\n', columns) == {
        "n": 1,
        "x": 0.5,
        "s": 'a,"b"',
        "raw": "é".encode(),
        "ok": True,
    }
    batch = ar.decode_csv(np.array([[b"1,2,,\0,0"], ["3,,t,u,1"]], object), columns)
    assert {name: (array.dtype.name, array.tolist()) for name, array in batch.items()} == {
        "n": ("int64", [[1], [3]]),
        "x": ("float64", [[2.0], [0.5]]),
        "s": ("object", [["?"], ["t"]]),
        "raw": ("object", [[b"\0"], [b"u"]]),
        "ok": ("bool", [[False], [True]]),
    }
    assert ar.decode_csv([], columns)["n"].shape == (0,)


def test_record_defaults_are_written_as_for_tensorflow():
    defaults = [[0], [1.5], ["int"], [b""], [], np.array([], np.int32), np.float32(2)]
    assert repr(ar.decode_csv(",,,,1,2,", record_defaults=defaults)) == repr(
        (np.int64(0), np.float64(1.5), "int", b"", np.float64(1), np.int32(2), np.float32(2))
    )
    assert ar.decode_csv("a;1;b;c", [int], select_cols=[1], delimiter=";") == (1,)


@pytest.mark.parametrize(
    ("bad", "message"), [("1\n2", "line break"), ('"1', "never closed"), ("", "missing"), ("1,2", "found 2")]
)
def test_each_record_is_exactly_one_row(bad, message):
    with pytest.raises(ParseError, match=f"record 1 of the batch.*{message}"):
        ar.decode_csv(["0", bad, '"'], [int])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": None}, "needs columns"),
        ({"columns": [None]}, "infers nothing"),
        ({"columns": ["age", "name"]}, "names or default values"),
        ({"columns": "age"}, "dict by name"),
        ({"columns": {}}, "empty"),
        ({"columns": {0: int}}, "select_cols"),
        ({"columns": {"a": complex}}, r"columns\['a'\]"),
        ({"columns": [list]}, r"columns\[0\]"),
        ({"columns": [[1, 2]]}, r"columns\[0\]"),
        ({"columns": [2**70]}, r"columns\[0\]"),
        ({"select_cols": [0, 1]}, "one entry for each"),
        ({"select_cols": [-1]}, "count from 0"),
        ({"select_cols": [10**9]}, "must be below"),
        ({"delimiter": "::"}, "delimiter"),
        ({"decimal": ",", "thousands": ","}, "thousands"),
        ({"na_values": [-999]}, "na_values"),
        ({"quoting": 0}, "True or False"),
        ({"records": [1]}, "str or bytes"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(Error, match=message):
        ar.decode_csv(**{"records": "1", "columns": [int]} | arguments)
