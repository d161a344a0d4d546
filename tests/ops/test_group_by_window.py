import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline


def test_reduces_each_group_as_it_fills():
    check_pipeline(
        lambda: ar.range(9).group_by_window(lambda x: -x % 3, lambda _, window: window.batch(2), 2),
        ints([0, 3], [1, 4], [2, 5], [6], [8], [7]),
    )
