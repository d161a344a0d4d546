import itertools
import os
import threading
import time

import pytest

import aiorecords as ar
from aiorecords.runtime import requests
from aiorecords.runtime.cores import usable_cores
from tests.support.scripted import ScriptedResponse, ScriptedServer
from tests.support.scripted_stores import ScriptedS3


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize(("read", "per_core"), [(ar.read_text, 20), (ar.read_files, 10)])
def test_connections_follow_the_cores_that_the_process_may_use(monkeypatch, cores, read, per_core):
    def hold_until_all_are_open(request, default):
        if server.connection_count >= expected:
            all_open.set()
        if "list-type" not in request.query:
            all_open.wait()

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)), raising=False)
    monkeypatch.setattr(requests, "REQUESTS_PER_CORE", 20)
    expected, all_open = per_core * usable_cores(), threading.Event()
    with ScriptedS3({f"{number:02}": b"line" for number in range(100)}) as server:
        server.rule = hold_until_all_are_open
        try:
            elements = list(read(server.url("*"), storage_options=server.options))
        finally:
            all_open.set()
        if read is ar.read_text:
            assert elements == ["line"] * 100
            assert server.connection_count == expected
        else:
            assert [element["data"] for element in elements] == [b"line"] * 100
            assert expected <= server.connection_count <= expected + 1  # The task that is awaited has left the queue.


@pytest.fixture
def cap_of_12(monkeypatch):
    monkeypatch.setattr(requests, "MAX_REQUESTS", 12)


def slow_lines(server, **options):
    server.files |= {f"{number:02}": b"line" for number in range(60)}
    server.rule = lambda request, default: time.sleep(0.01)
    return ar.read_text(server.url("*"), storage_options=server.options | options)


def test_sources_with_other_options_share_one_cap(cap_of_12):
    with ScriptedS3() as server:
        sources = [slow_lines(server, retry_seconds=100 + number) for number in range(6)]
        assert list(ar.mix(sources, seed=1)) == ["line"] * 360
        assert server.connection_count <= 12


def test_idle_connections_count_and_make_way_for_another_iterator(cap_of_12):
    def six_at_once(request, default):
        if not request.query:
            barrier.wait()
            counts.append(first.open_connection_count + second.open_connection_count)

    barrier, counts = threading.Barrier(6, timeout=30), []
    with (
        ScriptedS3() as first,
        ScriptedS3() as second,
        slow_lines(first).concatenate(ar.range(10**9)).iterator() as paused,
    ):
        assert len(list(itertools.islice(paused, 60))) == 60
        lines = slow_lines(second)
        second.rule = six_at_once
        assert list(lines) == ["line"] * 60
    assert first.connection_count >= 12 and counts[-1] <= 12


def test_a_cycle_of_more_unranged_files_than_the_cap_is_read(cap_of_12):
    lines = [f"{number:01000}" for number in range(700)]
    with ScriptedServer() as server:
        server.rule = ScriptedResponse(200, "\n".join(lines).encode())
        with ar.read_text(server.url("{1..20}.txt"), cycle_length=20).iterator(memory_bytes=1 << 20) as found:
            assert list(found) == [line for line in lines for _ in range(20)]
        assert len(server.requests) == 20


def test_unranged_files_beyond_the_cap_are_read_from_a_store_that_throttles(cap_of_12):
    lines, numbers = [f"{number:01000}" for number in range(300)], itertools.count()
    whole = ScriptedResponse(200, "\n".join(lines).encode())
    with ScriptedServer() as server:
        server.rule = lambda request, default: ScriptedResponse(503) if next(numbers) % 16 > 9 else whole
        text = ar.read_text(server.url("{1..40}.txt"), cycle_length=40, storage_options={"backoff_seconds": 0.001})
        assert list(text.iterator(memory_bytes=1 << 20)) == [line for line in lines for _ in range(40)]
