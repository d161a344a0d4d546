import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_gives_the_first_elements():
    check_pipeline(lambda: ar.range(9).take(3), range(3))
    check_pipeline(lambda: ar.range(2).take(3), range(2))


def test_taking_nothing_calls_no_function():
    calls = []
    assert list(ar.range(9).flat_map(calls.append).map(calls.append).take(0)) == calls == []
