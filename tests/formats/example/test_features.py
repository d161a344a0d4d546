import pickle

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.formats.example.decode import ExampleDecoder, SequenceExampleDecoder

R = ar.RaggedFeature
SPECS = [
    ar.FixedLenFeature((), "int64"),
    ar.FixedLenFeature([2, 1], bytes, ["é", b"\0"]),
    ar.FixedLenFeature(2, float, np.float32([0.5, 2])),
    ar.FixedLenSequenceFeature([3], np.int64, True, -1),
    ar.VarLenFeature("string"),
    ar.RawFeature((2, 2), np.uint8),
    ar.RawFeature((), ">i2"),
    ar.SparseFeature(["i", "j"], "v", "float32", [3, 4], already_sorted=True),
    R("int64", "v", [R.RowSplits("a"), R.UniformRowLength(2)], np.int64),
    R("int64", "v", [R.RowLengths("a"), R.UniformRowLength(2)], np.int64),
]


@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_a_spec_survives_pasting_and_pickling(spec):
    assert eval(repr(spec), {"ar": ar}) == spec == pickle.loads(pickle.dumps(spec))
    assert SPECS.count(spec) == 1


@pytest.mark.parametrize(
    ("name", "aliases"),
    [
        ("int64", [int, np.int64, np.dtype("int64")]),
        ("float32", [float, np.float32, "float"]),
        ("bytes", [bytes, np.bytes_, object, "string"]),
    ],
)
def test_a_stored_type_has_several_aliases(name, aliases):
    assert {ar.VarLenFeature(alias).dtype for alias in aliases} == {name}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ar.FixedLenFeature((), "int32"), "Convert after parsing"),
        (lambda: ar.FixedLenFeature((), np.float64), "dtype must be"),
        (lambda: ar.FixedLenFeature((), None), "dtype must be"),
        (lambda: ar.FixedLenFeature("int64", ()), "shape must hold"),
        (lambda: ar.FixedLenFeature([None], "int64"), "FixedLenSequenceFeature"),
        (lambda: ar.FixedLenFeature([0], "int64"), "positive"),
        (lambda: ar.FixedLenFeature([2**20, 2**20], "int64"), "2 GiB"),
        (lambda: ar.FixedLenFeature([2], "int64", 0), "as many values as the shape"),
        (lambda: ar.FixedLenFeature((), "int64", 1.5), "must hold int64"),
        (lambda: ar.FixedLenFeature((), "int64", 2**63), "does not fit"),
        (lambda: ar.FixedLenFeature((), "float32", 1e300), "does not fit"),
        (lambda: ar.FixedLenFeature((), "bytes", 0), "must hold bytes"),
        (lambda: ar.FixedLenSequenceFeature([2], "int64", True, [0, 0]), "as many values"),
        (lambda: ar.FixedLenSequenceFeature((), "int64", -1), "True or False"),
        (lambda: ar.RawFeature([2], object), "type of number"),
        (lambda: ar.SparseFeature(["i", "j"], "v", "int64", 3), "one number for each"),
        (lambda: R("int64", ""), "name of a feature"),
        (lambda: R("int64", partitions=["rows"]), "one of RowSplits"),
        (lambda: R("int64", row_splits_dtype="int16"), "'int32' or 'int64'"),
        (lambda: R.UniformRowLength(0), "positive"),
        (lambda: ExampleDecoder({}), "empty"),
        (lambda: ExampleDecoder(["a"]), "dict from names"),
        (lambda: ExampleDecoder({b"a": R("int64")}), "must be str"),
        (lambda: ExampleDecoder({"a": "int64"}), r"features\['a'\] must be one of"),
        (lambda: SequenceExampleDecoder(), "Both"),
        (lambda: SequenceExampleDecoder(None, {"a": ar.FixedLenFeature((), "int64")}), "one of FixedLenSequence"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_when_built(build, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        build()


def test_a_description_changes_with_every_spec_and_not_with_their_order():
    assert len({str(ExampleDecoder({"a": spec}).identity()) for spec in SPECS}) == len(SPECS)
    one, other = {"a": SPECS[0], "b": SPECS[4]}, {"b": SPECS[4], "a": SPECS[0]}
    expected = "parse_example({'a': ar.FixedLenFeature((), 'int64'), 'b': ar.VarLenFeature('bytes')})"
    assert str(ExampleDecoder(one).identity()) == str(ExampleDecoder(other).identity()) == expected
