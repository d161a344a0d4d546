import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_counts_from_start():
    check_pipeline(lambda: ar.range(3, 7).enumerate(10), enumerate(range(3, 7), 10))
