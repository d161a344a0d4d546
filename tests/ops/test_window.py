import aiorecords as ar
from tests.support.elements import ints
from tests.support.pipelines import check_pipeline


def test_slides_with_shift_and_stride():
    check_pipeline(
        lambda: ar.range(7).window(3, 2, 2).flat_map(lambda window: window.batch(3)),
        ints([0, 2, 4], [2, 4, 6], [4, 6], [6]),
    )


def test_shift_may_exceed_the_size():
    check_pipeline(lambda: ar.range(9).window(2, 4, drop_remainder=True).map(list), [[0, 1], [4, 5]])
