import os
import threading

import pytest

import aiorecords as ar
from aiorecords.runtime import requests
from aiorecords.runtime.cores import usable_cores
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
