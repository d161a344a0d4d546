import aiorecords as ar
from tests.support.pipelines import check_pipeline


async def is_odd_later(x):
    return x % 2


def test_keeps_what_passes():
    check_pipeline(
        lambda: ar.range(20).filter(lambda x: x % 2).map(abs).filter(lambda x: x % 3), [1, 5, 7, 11, 13, 17, 19]
    )


def test_predicate_may_be_async():
    check_pipeline(lambda: ar.range(6).filter(is_odd_later), [1, 3, 5])
