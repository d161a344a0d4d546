import aiorecords as ar
from tests.support.pipelines import check_random_pipeline


def test_generators_are_seeded():
    check_random_pipeline(lambda: ar.range(6).random_map(lambda x, rng: x + rng.random(), seed=1).repeat(2))
