import aiorecords as ar
from tests.support.pipelines import check_random_pipeline


def test_weighted_choice_is_seeded():
    check_random_pipeline(lambda: ar.mix([ar.range(9), ar.range(20, 24), ar.range(-5, 0)], [3, 1, 0], seed=1))


def test_may_stop_at_the_first_empty_input():
    check_random_pipeline(
        lambda: ar.mix([ar.range(20), ar.from_items(list("abc"))], seed=1, stop_on_empty_dataset=True)
    )
