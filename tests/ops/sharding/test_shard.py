import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_keeps_every_nth_element():
    check_pipeline(lambda: ar.range(11).shard(3, 1), [1, 4, 7, 10])
