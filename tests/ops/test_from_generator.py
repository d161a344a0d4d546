import asyncio
import contextlib
import threading

import numpy as np

import aiorecords as ar
from tests.support.pipelines import check_pipeline, collect_async


async def count_later():
    for number in range(5):
        await asyncio.sleep(0)
        yield number


def test_gives_what_the_generator_yields():
    check_pipeline(lambda: ar.from_generator(range, args=(5,)), range(5))


def test_gives_what_an_async_generator_yields():
    check_pipeline(lambda: ar.from_generator(count_later), range(5))


def test_generator_that_reuses_its_array_gives_distinct_elements():
    def refill():
        array = np.zeros(1)
        for array[0] in range(5):
            yield array

    assert [array[0] for array in list(ar.from_generator(refill))] == [0, 1, 2, 3, 4]


def test_generators_element_arrives_before_it_makes_the_next():
    seen = threading.Event()

    def wait_for_consumer():
        yield 1
        yield seen.wait(30)

    elements = iter(ar.from_generator(wait_for_consumer))
    assert next(elements) == 1
    seen.set()
    assert list(elements) == [True]


def test_generators_are_closed_with_their_iterator():
    closed = []

    def endless():
        with contextlib.ExitStack() as stack:
            stack.callback(closed.append, "plain")
            while True:
                yield 0

    async def endless_async():
        with contextlib.ExitStack() as stack:
            stack.callback(closed.append, "async")
            while True:
                yield 0

    for generator in (endless, endless_async):
        assert list(ar.from_generator(generator).take(2)) == [0, 0]
        assert collect_async(ar.from_generator(generator).take(2)) == [0, 0]
    assert closed == ["plain", "plain", "async", "async"]
