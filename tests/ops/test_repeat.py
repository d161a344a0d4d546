import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_an_empty_input_ends_an_endless_repeat():
    check_pipeline(lambda: ar.range(0).shuffle(3).batch(2).repeat(), [])


def test_repeats_count_times():
    check_pipeline(lambda: ar.range(3).repeat(2), [0, 1, 2] * 2)


def test_repeats_for_ever():
    check_pipeline(lambda: ar.range(2).repeat().skip(3).take(4), [1, 0, 1, 0])
