"""Threads or tasks that share an iterator get each element exactly once."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import aiorecords as ar
from tests.support.leaks import our_threads


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def small_chunks(count):
    return ar.range(count).flat_map(lambda number: ar.from_generator(lambda: iter([2 * number, 2 * number + 1])))


def test_threads_get_each_element_once(frequent_switches):
    before, barrier = our_threads(), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            iterator = iter(small_chunks(20))
            parts = pool.map(lambda elements: (barrier.wait(), list(elements))[1], [iterator] * 4)
            assert sorted(element for part in parts for element in part) == list(range(40))
    assert our_threads() <= before


def test_tasks_get_each_element_once():
    async def drain(iterator):
        return [element async for element in iterator]

    async def one_by_one():
        for number in range(40):
            await asyncio.sleep(0.002)
            yield number

    async def main():
        iterator = ar.from_generator(one_by_one).iterator()
        return await asyncio.gather(*(drain(iterator) for _ in range(4)))

    assert sorted(element for part in asyncio.run(main()) for element in part) == list(range(40))


def test_waiting_thread_gets_an_element_of_the_chunk_that_another_took():
    go, end = threading.Event(), threading.Event()

    def batches():
        go.wait(30)
        yield [0, 1, 2, 3]
        end.wait(60)

    with ThreadPoolExecutor(4) as pool, ar.from_generator(batches).unbatch().iterator() as iterator:
        firsts = [pool.submit(next, iterator) for _ in range(4)]
        go.set()
        try:
            assert sorted(first.result(20) for first in firsts) == [0, 1, 2, 3]
        finally:
            end.set()
