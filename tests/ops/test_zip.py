import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_ends_with_the_shortest():
    check_pipeline(lambda: ar.zip(ar.range(3), ar.range(9).filter(lambda x: x % 2)), [(0, 1), (1, 3), (2, 5)])


def test_keeps_a_dict_of_datasets():
    check_pipeline(lambda: ar.zip({"a": ar.range(2), "b": ar.range(5, 9)}), [{"a": 0, "b": 5}, {"a": 1, "b": 6}])
