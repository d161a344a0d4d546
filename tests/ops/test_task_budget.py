"""The budget holds, and `stats()` shows what is held, whatever a function or a file turns out to be like."""

import asyncio
import gzip
import os
import threading
import time

import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline
from tests.support.shards import serve_folder

BUDGET, LARGE, TURN = 32 << 20, 256 << 10, 30_000


def settled(count):
    """The value of `count()` once the pipeline has stopped reading ahead."""
    last = None
    while last != (last := count()):
        time.sleep(0.05)
    return last


def growing(log):
    """A function that adds a byte to the file `log` for each large result, in any process."""
    log.touch()

    def grow(number):
        if number < TURN:
            return np.full(1, number)
        with open(log, "ab") as file:
            file.write(b"x")
        return np.full(LARGE // 8, number)

    return grow


def awaiting(fn):
    async def call(number):
        return fn(number)

    return call


NUMBERS = ar.range(TURN + 3000)
GROWING = {
    "one thread": NUMBERS.map,
    "threads": lambda fn: NUMBERS.map(fn, threads=4),
    "workers": lambda fn: NUMBERS.map(fn, workers=2),
    "concurrency": lambda fn: NUMBERS.map(awaiting(fn), concurrency=4),
    "unordered": lambda fn: NUMBERS.map(fn, threads=4, ordered=False),
    "filter": lambda fn: NUMBERS.map(fn).filter(len),
    "ignore_errors": lambda fn: NUMBERS.map(lambda n: fn(n) if n % 50 != 49 else 1 // 0).ignore_errors(),
    "scan": lambda fn: NUMBERS.scan(0, lambda carry, n: (carry, fn(n))),
    "generator": lambda fn: ar.from_generator(lambda: map(fn, range(TURN + 3000))),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_results_that_grow_stay_within_the_budget_and_are_counted(tmp_path, make):
    log = tmp_path / "log"
    with make(growing(log)).iterator(memory_bytes=BUDGET) as results:
        next(result for result in results if result.nbytes == LARGE)
        made = settled(lambda: log.stat().st_size) * LARGE
        stats = results.stats()
    assert made <= BUDGET
    # The chunk in which they grow is counted by the mean size of its elements.
    assert made - (8 << 20) <= stats.memory_bytes <= stats.peak_memory_bytes <= BUDGET
    assert stats.memory_bytes >= LARGE
    assert results.stats().memory_bytes == 0


def test_function_that_turns_slow_gives_results_soon_and_uses_every_thread():
    calls = []

    def call(number):
        if number >= TURN:
            calls.append((number, threading.get_ident()))
            time.sleep(0.005)
        return number

    with ar.range(10 * TURN).map(call, threads=4).iterator() as results:
        assert all(next(results) == number for number in range(TURN + 200))
    assert len(calls) < 1000
    assert len({thread for number, thread in calls if number < TURN + 200}) > 1


@pytest.mark.parametrize("where", [{}, {"workers": 1}, {"concurrency": 1}])
def test_single_caller_sees_each_element_once_and_in_order_when_tasks_end_early(where):
    calls = []

    def call(number):
        calls.append(number)
        return len(calls) - 1, number, bytes(300_000 if number % 97 > 92 else 1)

    dataset = ar.range(300).map(awaiting(call) if "concurrency" in where else call, **where)
    with dataset.iterator(memory_bytes=1 << 20) as results:
        assert [(count, number) for count, number, _ in results] == [(n, n) for n in range(300)]


def test_tasks_that_end_early_resume_at_every_step():
    def sized(number):
        return np.zeros(5 << 20 if number % 7 == 6 else 1, np.uint8), number

    mapped = ar.range(30).map(sized, threads=2).filter(lambda pair: pair[1] % 3, threads=2)
    check_pipeline(lambda: mapped.map(lambda pair: pair[1]), [number for number in range(30) if number % 3])


def test_automatic_threads_on_many_cores_run_only_as_many_calls_as_fit(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    calls, size = [], BUDGET // 8

    def load(number):
        calls.append(number)
        time.sleep(0.01)
        return np.zeros(size, np.uint8)

    with ar.range(500).map(load, threads="auto").iterator(memory_bytes=BUDGET) as results:
        next(results)
        assert (settled(lambda: len(calls)) - 1) * size <= BUDGET


def test_later_epoch_knows_the_size_of_results_from_its_start():
    running, counts = set(), []

    def load(number):
        running.add(number)
        counts.append(len(running))
        time.sleep(0.01)
        running.remove(number)
        return np.zeros(BUDGET // 8, np.uint8)

    assert sum(1 for _ in ar.range(16).map(load, threads=16).repeat(2).iterator(memory_bytes=BUDGET)) == 32
    assert max(counts[16:]) <= 8


@pytest.mark.parametrize("make", [ar.range(9).map, lambda fn: ar.from_generator(lambda: map(fn, range(9)))])
def test_of_results_larger_than_the_budget_only_the_next_is_made_ahead(make):
    calls = []
    with make(lambda number: calls.append(number) or bytes(2 << 20)).iterator(memory_bytes=1 << 20) as results:
        next(results)
        assert settled(lambda: len(calls)) <= 2
        assert len(list(results)) == 8


def test_large_results_are_still_made_in_parallel():
    barrier = threading.Barrier(4, timeout=30)

    async def main():
        dataset = ar.range(16).map(lambda _: (barrier.wait(), np.zeros(BUDGET // 8, np.uint8)), threads=4)
        return [turn async for turn, _ in dataset.iterator(memory_bytes=BUDGET)]

    assert sorted(asyncio.run(main())) == sorted([0, 1, 2, 3] * 4)


@pytest.mark.parametrize("kind", ["local", "remote", "compressed"])
def test_of_files_larger_than_the_budget_only_the_next_is_read_ahead(tmp_path, kind):
    size = 5 << 20
    (tmp_path / "small").write_bytes(b"small")
    (tmp_path / "large").write_bytes(gzip.compress(bytes(size)) if kind == "compressed" else bytes(size))
    paths = [tmp_path / "small"] * 3 + [tmp_path / "large"] * 6
    with serve_folder(tmp_path) as server:
        urls = ar.from_items(server.urls(paths) if kind == "remote" else paths)
        with ar.read_files(urls).iterator(memory_bytes=4 << 20) as files:
            assert [len(next(files)["data"]) for _ in range(4)] == [5, 5, 5, size]
            while files.stats().stages[-1].elements < 5:
                time.sleep(0.01)
            assert size <= settled(lambda: files.stats().memory_bytes) < 2 * size
            assert files.stats().bytes_downloaded < 3 * size
            assert [file["data"] for file in files] == [bytes(size)] * 5
    assert size <= files.stats().peak_memory_bytes < 3 * size
