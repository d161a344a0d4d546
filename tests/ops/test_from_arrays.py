import dataclasses
from collections import Counter, defaultdict

import numpy as np
import pytest

import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline


def test_gives_rows_of_nested_arrays():
    check_pipeline(
        lambda: ar.from_arrays({"x": np.arange(4).reshape(2, 2), "s": [b"a\0", b""]}),
        [{"x": np.array([0, 1]), "s": b"a\0"}, {"x": np.array([2, 3]), "s": b""}],
    )


def test_rows_come_in_native_byte_order():
    check_pipeline(lambda: ar.from_arrays(np.arange(5, dtype=">i8")).batch(2), ints([0, 1], [2, 3], [4]))


@pytest.mark.parametrize(
    "source", [lambda rows: ar.from_arrays({"x": rows}), lambda rows: ar.from_items([{"x": row} for row in rows])]
)
def test_changing_an_element_changes_neither_the_source_nor_a_later_epoch(source):
    rows = np.ones((5, 2))
    for element in source(rows).repeat(2):
        assert element["x"].tolist() == [1, 1]
        element.pop("x")[:] = 0
    assert rows.all()


def test_sources_keep_the_types_of_containers_and_copy_what_is_in_them():
    @dataclasses.dataclass
    class Box:
        row: object

        def __post_init__(self):
            self.extra = 1

    row = np.ones(2)
    counter, groups, box = ar.from_items([Counter("aa"), defaultdict(list, a=[row]), Box(row)])
    assert (counter["z"], groups["z"], box.extra) == (0, [], 1)
    for copy in [groups["a"][0], box.row, *ar.from_arrays([row, np.ones(3)])]:
        copy += 1
    assert row.tolist() == [1, 1]


def test_row_that_is_kept_holds_only_its_own_memory():
    assert all(row.base is None for row in ar.from_arrays(np.ones((9, 4))))
