import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_skipping_a_range_costs_nothing():
    check_pipeline(lambda: ar.range(10**15).skip(10**14).take(3), range(10**14, 10**14 + 3))


def test_skipping_past_the_end_gives_nothing():
    check_pipeline(lambda: ar.from_items([1, 0, 1, 1]).take_while(bool).skip(2), [])
