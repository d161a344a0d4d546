import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_counts_as_python_does():
    check_pipeline(lambda: ar.range(9, -3, -2), range(9, -3, -2))


def test_counts_up_to_the_largest_int64():
    check_pipeline(lambda: ar.range(-2, 2**63 - 1).prefetch(0).take(3), [-2, -1, 0])
