import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_changes_no_element():
    check_pipeline(lambda: ar.range(5).prefetch(2).prefetch(), range(5))
