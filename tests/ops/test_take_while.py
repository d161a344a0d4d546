import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_stops_at_the_first_false():
    check_pipeline(lambda: ar.range(10).take_while(lambda x: x < 4), range(4))
