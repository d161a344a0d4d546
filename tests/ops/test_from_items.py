import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_gives_any_values():
    check_pipeline(lambda: ar.from_items([None, "a", b"b", (1, [2])]), [None, "a", b"b", (1, [2])])
