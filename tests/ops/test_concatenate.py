import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_joins_in_order():
    check_pipeline(
        lambda: ar.range(2).concatenate(ar.range(0)).concatenate(ar.from_items(["a", "b"])), [0, 1, "a", "b"]
    )
