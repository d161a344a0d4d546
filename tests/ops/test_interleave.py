import threading

import aiorecords as ar
from tests.support.pipelines import check_pipeline
from tests.support.shards import interleaved


def test_takes_turns_as_tf_data_does():
    check_pipeline(
        lambda: ar.from_items([3, 0, 5, 1, 4]).interleave(lambda n: ar.range(10 * n, 11 * n), 3, 2),
        interleaved([range(10 * n, 11 * n) for n in (3, 0, 5, 1, 4)], 3, 2),
    )


def test_interleave_reads_its_inputs_at_the_same_time():
    barrier = threading.Barrier(6, timeout=30)

    def child(x):
        barrier.wait()
        yield x

    for ordered in (True, False):
        dataset = ar.range(6).interleave(lambda x: ar.from_generator(child, args=(x,)), 6, ordered=ordered)
        assert sorted(dataset) == list(range(6))
