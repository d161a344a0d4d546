import numpy as np
import pytest

import aiorecords as ar
from aiorecords.errors import ParseError
from aiorecords.formats.example.decode import ExampleDecoder
from aiorecords.formats.records import Records
from tests.support.examples import example, floats, ints, plain, sequence_example

R = ar.RaggedFeature
ROWS = [[1, 2], [], [3]]
NUMBERS = {
    R.RowSplits: [0, 2, 2, 3],
    R.RowLengths: [2, 0, 1],
    R.RowStarts: [0, 2, 2],
    R.RowLimits: [2, 2, 3],
    R.ValueRowIds: [0, 0, 2],
}


def record(numbers):
    return example(v=ints(1, 2, 3), p=ints(*numbers))


@pytest.mark.parametrize("partition", NUMBERS)
def test_each_partition_gives_the_same_rows(partition):
    specs, good = {"x": R("int64", "v", [partition("p")])}, record(NUMBERS[partition])
    assert ar.parse_example(good, specs)["x"].to_list() == ROWS
    assert ar.parse_example([good, b"", good], specs)["x"].to_list() == [ROWS, [], ROWS]
    steps = sequence_example(v=[ints(), ints(1, 2, 3)], p=[ints(), ints(*NUMBERS[partition])])
    assert ar.parse_sequence_example([b"", steps], None, specs)[1]["x"].to_list() == [[], [[], ROWS]]


@pytest.mark.parametrize(
    ("partition", "numbers"),
    [
        *((partition, numbers) for partition in NUMBERS for numbers in ([], [-1, 1, 3], [0, 2**63 - 1, 2])),
        (R.RowSplits, [1, 3]),
        (R.RowSplits, [0, 2, 1, 3]),
        (R.RowSplits, [3]),
        (R.RowLengths, [2**62] * 4 + [3]),
        (R.RowLengths, [1, 1]),
        (R.RowStarts, [1, 2]),
        (R.RowLimits, [1, 2]),
        (R.ValueRowIds, [0, 1, 0]),
        (R.ValueRowIds, [0, 0, 2**40]),
    ],
)
def test_a_partition_that_does_not_fit_is_an_error_about_its_record(partition, numbers):
    specs, good = {"x": R("int64", "v", [partition("p")])}, record(NUMBERS[partition])
    with pytest.raises(ParseError, match="record 1 of the batch: feature 'x' does not fit together: expected"):
        ar.parse_example([good, record(numbers), good], specs)
    values, error = ExampleDecoder(specs).decode(Records.of([good, record(numbers), b"\xff"]))
    assert len(values) == 1
    assert "does not fit" in str(error)


def test_partitions_nest_and_share_their_keys():
    specs = {
        "x": R("int64", "v", [R.UniformRowLength(1), R.RowLengths("p"), R.UniformRowLength(2)]),
        "y": R("float32", "w", [R.RowLengths("p")]),
        "p": ar.FixedLenFeature([2], "int64"),
    }
    parsed = ar.parse_example(example(v=ints(*range(6)), w=floats(1, 2, 3), p=ints(1, 2)), specs)
    assert parsed["x"].to_list() == [[[[0, 1]]], [[[2, 3], [4, 5]]]]
    assert parsed["y"].to_dense(-1).tolist() == [[1, -1], [2, 3]]
    assert parsed["p"].tolist() == [1, 2]
    with pytest.raises(ParseError, match="a multiple of 2 items for UniformRowLength, but found 3"):
        ar.parse_example(example(v=ints(1, 2, 3), p=ints(1, 2)), specs)


def test_a_partition_of_a_feature_list_is_checked_step_by_step():
    specs, good = {"v": R("int64", partitions=[R.RowLengths("p")])}, sequence_example(v=[ints(1)], p=[ints(1)])
    with pytest.raises(ParseError, match="record 1 of .* expected 1 steps in 'p', but found 0"):
        ar.parse_sequence_example([good, sequence_example(v=[ints(1)])], None, specs)
    with pytest.raises(ParseError, match="record 1 of .* in step 1, expected 'p'"):
        ar.parse_sequence_example([good, sequence_example(v=[ints(1)] * 2, p=[ints(1), ints(2)])], None, specs)


def test_a_sparse_feature_is_sorted_by_index_unless_it_is_said_to_be():
    stored = example(i=ints(2, 0), j=ints(0, 1), v=floats(5, 6))
    batch = ar.parse_example([b"", stored], {"x": ar.SparseFeature(["i", "j"], "v", "float32", [3, 2])})["x"]
    assert plain(batch) == plain(ar.Sparse(np.int64([[1, 0, 1], [1, 2, 0]]), np.float32([6, 5]), np.int64([2, 3, 2])))
    single = ar.parse_example(stored, {"x": ar.SparseFeature("i", "v", "float32", 3, already_sorted=True)})["x"]
    assert single.indices.tolist() == [[2], [0]]
    assert single.to_dense().tolist() == [6, 0, 5]


@pytest.mark.parametrize(
    ("indices", "message"), [([0], "as many indices in 'i'"), ([0, 3], "from 0 to 2 .* found 3"), ([-1, 0], "found -1")]
)
def test_sparse_indices_are_checked(indices, message):
    with pytest.raises(ParseError, match=f"record 1 of the batch: feature 'x' .*{message}"):
        ar.parse_example([b"", example(i=ints(*indices), v=ints(5, 6))], {"x": ar.SparseFeature("i", "v", int, 3)})
