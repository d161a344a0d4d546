import re
from pathlib import Path

import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_the_example_operator_has_all_that_it_is_said_to(tmp_path):
    names = {"__name__": "echo"}
    exec(
        re.search(r"```python\n(.*?)```", Path(__file__).parents[1].joinpath("CONTRIBUTING.md").read_text(), re.S)[1],
        names,
    )

    def echo(count):
        return ar.Dataset(names["Echo"](ar.range(4)._plan, count))

    check_pipeline(lambda: echo(2), [0, 0, 1, 1, 2, 2, 3, 3])
    check_pipeline(lambda: echo(3).partition(1, 4), [0, 1, 3])
    assert [len(list(echo(count).cache(tmp_path))) for count in (1, 2)] == [4, 8]
    with echo(2).iterator() as elements:
        next(elements)
        assert elements.stats().stages[-1].name == "echo"
    with pytest.raises(ar.CheckpointError, match=r"was echo\(2\)"):
        echo(3).iterator(elements.state_dict())
