import numpy as np
import pytest

import aiorecords as ar
from aiorecords.errors import ArgumentError, ArgumentTypeError, EncodeError, ParseError
from aiorecords.formats.example.messages import TensorProto
from tests.support.examples import plain

NUMBERS = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def proto(dtype, shape, **fields):
    return TensorProto(
        dtype=dtype, tensor_shape={"dim": [{"size": size} for size in shape]}, **fields
    ).SerializeToString()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (5, "08031200220405000000"),
        (np.array(5, ">i4"), "08031200220405000000"),
        ([b"a", "b"], "0807120412020802420161420162"),
        (np.zeros((0, 2), np.float32), "08011206120012020802"),
    ],
)
def test_tensors_have_the_bytes_that_tensorflow_writes(value, expected):
    assert ar.serialize_tensor(value).hex() == expected


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_an_array_comes_back_equal_and_writable(dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 100, shape[::-1])).astype(dtype).T
    parsed = ar.parse_tensor(ar.serialize_tensor(array), dtype)
    assert plain(parsed) == plain(array)
    assert parsed.flags.writeable


def test_strings_keep_their_zeros_and_a_batch_is_stacked():
    batch = [ar.serialize_tensor([b"a\0", b""]), ar.serialize_tensor(["é", b"\0"])]
    assert ar.parse_tensor(batch, bytes).tolist() == [[b"a\0", b""], ["é".encode(), b"\0"]]


@pytest.mark.parametrize(
    ("serialized", "expected"),
    [
        (proto(3, [4], int_val=[1, 2]), np.int32([1, 2, 2, 2])),
        (proto(1, [2]), np.float32([0, 0])),
        (proto(7, [2], string_val=[b"a\0"]), np.array([b"a\0"] * 2, object)),
        (proto(7, [2], tensor_content=b"\x01\x02abc"), np.array([b"a", b"bc"], object)),
        (proto(8, [2], scomplex_val=[1, 2]), np.complex64([1 + 2j] * 2)),
        (proto(19, [], half_val=[0x3C00]), np.float16(1)),
        (proto(14, [1], tensor_content=b"\xc0\x3f"), np.float32([1.5])),
    ],
)
def test_the_other_forms_that_tensorflow_writes_are_read(serialized, expected):
    assert plain(ar.parse_tensor(serialized)) == plain(expected)


@pytest.mark.parametrize(
    ("serialized", "message"),
    [
        (b"\xff", "decode_raw"),
        (proto(20, []), "found type 20"),
        (proto(1, [2], tensor_content=bytes(4)), "8 bytes .* found 4"),
        (proto(1, [2**40], float_val=[1]), "at most 64 MiB"),
        (proto(7, [2**40], tensor_content=b"\0"), "lengths do not match"),
        (proto(1, [0, 2**62, 2**62]), "shape of an array"),
        (proto(1, [-1]), "shape of an array"),
        (proto(1, [1] * 1000), "at most 32 dimensions"),
        (proto(3, [1], int_val=[1, 2]), "at most 1 values"),
        (proto(4, [1], int_val=[256]), "uint8 values"),
        (proto(8, [1], scomplex_val=[1]), "pairs"),
        (proto(10, [3], tensor_content=b"\0\2\1"), "only 0 and 1"),
        ([proto(1, []), proto(3, [])], "one type"),
    ],
)
def test_a_bad_tensor_is_refused(serialized, message):
    with pytest.raises(ParseError, match=message):
        ar.parse_tensor(serialized)


def test_a_tensor_of_another_type_is_not_cast():
    with pytest.raises(ParseError, match="tensor of int64, but found int32"):
        ar.parse_tensor(ar.serialize_tensor(5), np.int64)


@pytest.mark.parametrize("value", [None, [1, b"a"], [[1], [1, 2]], 2**70, [-1, 2**63], 1e300, np.zeros(1, "M8[s]")])
def test_what_no_tensor_can_hold_is_refused(value):
    with pytest.raises(EncodeError):
        ar.serialize_tensor(value)


def test_decode_raw_adds_a_dimension():
    assert plain(ar.decode_raw(b"\1\0\2\0", "uint16")) == plain(np.uint16([1, 2]))
    batch = ar.decode_raw(np.array([[b"\1\0"], [b"\0\2"]], object), np.int16, little_endian=False)
    assert plain(batch) == plain(np.int16([[[256]], [[2]]]))
    assert ar.decode_raw([b"\1", b"\1\2\3"], "uint8", fixed_length=2).tolist() == [[1, 0], [1, 2]]
    assert ar.decode_raw(b"ab", "uint8").flags.writeable


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (([b"ab", b"abcd"], "uint8"), ParseError, "2 bytes in value 1, .* found 4"),
        ((b"abc", "int16"), ParseError, "multiple of 2"),
        ((b"ab", "int16", True, 3), ArgumentError, "fixed_length"),
        ((b"ab", bytes), ArgumentError, "type of number"),
        (("ab", "uint8"), ArgumentTypeError, "got str"),
        ((np.array([b"a\0"]), "uint8"), ArgumentTypeError, "trailing zeros"),
    ],
)
def test_decode_raw_refuses_what_does_not_fit(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ar.decode_raw(*arguments)


@pytest.mark.parametrize(
    "value", [np.ma.array([1, 2], mask=[0, 1]), [2**70, 0.5], "\ud800", [np.zeros((2, 2)), np.zeros((2, 3))]]
)
def test_what_a_tensor_cannot_hold_is_an_encode_error(value):
    with pytest.raises(ar.EncodeError):
        ar.serialize_tensor(value)


def test_a_byte_order_is_not_taken_for_true():
    with pytest.raises(ar.ArgumentTypeError, match="little_endian"):
        ar.decode_raw(b"\0\1", "uint16", "big")
