import collections
import dataclasses
import random

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.formats.serialization import decode_items, encode_items
from aiorecords.values.items import Objects
from tests.support.pipelines import plain

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    corner: object


LEAVES = [
    *(None, True, -7, 2**63, -(2**80), 1.5, float("inf"), 2j, b"", b"a\0", "", "é\udc80\0", bytearray(b"z")),
    *(np.float16(2), np.int8(-1), np.bool_(True), np.str_("ab"), np.bytes_(b"c"), np.uint64(2**64 - 1)),
    *(np.datetime64("2020-01-02"), np.datetime64(5, "s"), {1, 2}, frozenset({"a"}), (), [], {}, {1: 2}, {True: 2}),
    *(np.array(3), np.zeros((0, 2)), np.arange(6).reshape(2, 3).T, np.arange(900.0)[::2], np.arange(3, dtype=">u2")),
    *(np.array(["a", "bc"]), np.array([[b"a"], [b""]], object), np.array([], object), np.array([1, 2], "m8[ms]")),
    np.array([(1, 2.5)], [("a", "i4"), ("b", "f4")]),
    np.fromiter([np.arange(2), np.arange(2), [1]], object),
    ar.Sparse(np.array([[0, 1]]), np.array([b"v"], object), np.array([1, 2])),
    ar.Ragged(np.arange(3), np.array([0, 1, 3])),
]


def round_trip(values):
    items, note = decode_items(memoryview(bytearray(b"".join(encode_items(Objects(values), ["note"])))))
    assert note == ["note"]
    return items.tolist()


def some_value(draw, depth):
    def parts():
        return [some_value(draw, depth - 1) for _ in range(draw.randrange(3))]

    makers = [
        parts,
        lambda: tuple(parts()),
        lambda: dict(zip("ab", parts(), strict=False)),
        lambda: collections.OrderedDict(zip((5, "k"), parts(), strict=False)),
        lambda: Point(parts(), draw.choice(LEAVES)),
        lambda: Box(some_value(draw, depth - 1)),
    ]
    return draw.choice(makers)() if depth and draw.random() < 0.7 else draw.choice(LEAVES)


@pytest.mark.parametrize("count", [1, 40])
def test_each_kind_of_leaf_keeps_its_type_and_value(count):
    for leaf in LEAVES:
        assert repr(plain(round_trip([leaf] * count))) == repr(plain([leaf] * count))


def test_any_mixture_and_nesting_comes_back_the_same():
    for seed in range(100):
        draw = random.Random(seed)
        values = [some_value(draw, 3) for _ in range(draw.randrange(1, 40))]
        assert repr(round_trip(values)) == repr(values)


def test_arrays_come_back_writable_and_apart():
    first, second = round_trip([np.zeros(3), np.zeros(3)])
    first += 1
    assert second.tolist() == [0, 0, 0]


def test_a_class_from_a_function_is_found_without_calling_it():
    @dataclasses.dataclass
    class Local:
        value: int

    @dataclasses.dataclass
    class Derived(Local):
        more: int

    values = [Local(1), Derived(2, 3)]
    Local.__init__ = None
    assert round_trip(values) == values


def test_a_class_that_is_not_defined_is_not_imported():
    data = b"".join(encode_items(Objects([Box(1)]), None)).replace(b'"Box"', b'"Fox"')
    with pytest.raises(LookupError, match="Fox"):
        decode_items(memoryview(data))


@pytest.mark.parametrize("value", [object(), len, np.ma.masked_array([1]), np.zeros(1, [("a", object)])])
def test_what_would_need_pickle_is_refused(value):
    with pytest.raises(ar.EncodeError, match="cannot store"):
        round_trip([{"a": value}])
