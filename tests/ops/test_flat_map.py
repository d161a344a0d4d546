import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_joins_the_datasets():
    check_pipeline(lambda: ar.range(4).flat_map(ar.range), [0, 0, 1, 0, 1, 2])


def test_function_may_return_a_list():
    check_pipeline(lambda: ar.range(3).flat_map(lambda n: [n] * n), [1, 2, 2])
