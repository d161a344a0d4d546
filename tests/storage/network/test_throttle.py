"""Stores that refuse requests, and responses that drip."""

import itertools
import threading
import time

import pytest

import aiorecords as ar
from tests.support.scripted import ScriptedResponse, ScriptedServer, broken
from tests.support.scripted_stores import ScriptedS3
from tests.support.storage import fetch, open_url, random_bytes, read, with_storage

pytestmark = pytest.mark.slow

DATA = random_bytes(20_000)


class Capacity:
    """A rule that refuses requests beyond `limit` at once."""

    def __init__(self, limit, status=503):
        self.limit, self.status, self.seconds = limit, status, 0.02
        self.active = self.most = self.refusals = 0
        self.lock = threading.Lock()

    def __call__(self, request, default):
        with self.lock:
            if self.active >= self.limit:
                self.refusals += 1
                return ScriptedResponse(self.status)
            self.active += 1
            self.most = max(self.most, self.active)
        time.sleep(self.seconds)
        with self.lock:
            self.active -= 1


@pytest.mark.parametrize(("reader", "status"), [(ar.read_text, 503), (ar.read_files, 429)])
def test_a_store_that_throttles_gets_fewer_requests(reader, status):
    with ScriptedS3({f"{number:03}": b"line" for number in range(200)}) as server:
        server.rule = Capacity(8, status)
        assert len(list(reader(server.url("*"), storage_options={**server.options, "backoff_seconds": 0.005}))) == 200
    assert 0 < server.rule.refusals < 200


def test_requests_widen_again_once_the_store_recovers():
    with ScriptedS3({f"{number:03}": b"line" for number in range(600)}) as server:
        server.rule = rule = Capacity(2)
        with ar.read_text(server.url("*"), storage_options=server.options).iterator() as lines:
            assert len(list(itertools.islice(lines, 20))) == 20
            rule.limit = 1000
            assert len(list(lines)) == 580
    assert rule.refusals and rule.most > 8


def test_stray_refusals_do_not_narrow_a_healthy_store():
    numbers, capacity = itertools.count(), Capacity(1000)

    def rule(request, default):
        if (number := next(numbers)) == 250:
            capacity.most = 0
        return ScriptedResponse(503) if number % 10 == 9 or 1 <= number <= 3 else capacity(request, default)

    capacity.seconds = 0.1
    with ScriptedS3({f"{number:03}": b"line" for number in range(400)}) as server:
        server.rule = rule
        assert len(list(ar.read_text(server.url("*"), storage_options=server.options))) == 400
    assert capacity.most > 16


def test_one_host_that_throttles_does_not_narrow_another():
    with ScriptedServer({"f": b"line"}) as narrow, ScriptedServer({"f": b"line"}) as wide:
        barrier = threading.Barrier(8, timeout=30)
        narrow.script, wide.rule = [ScriptedResponse(503)] * 3, lambda request, default: barrier.wait() and None
        lines = ar.read_text(narrow.url("f")).concatenate(ar.read_text([wide.url("f")] * 8))
        assert list(lines) == ["line"] * 9


def dripping(piece_bytes, seconds):
    return broken(pace=(piece_bytes, lambda: time.sleep(seconds)))


def test_a_response_that_drips_has_stalled():
    with ScriptedServer({"f.bin": DATA}) as server:
        server.script = [dripping(1, 0.02)] * 3
        assert fetch(server, stall_seconds=0.1) == DATA


def test_a_server_that_only_ever_drips_is_given_up_and_named():
    with ScriptedServer({"f.bin": DATA}) as server:
        server.rule = dripping(1, 0.02)
        with pytest.raises(ar.StorageError, match=r"f\.bin: gave up.*sent only \d+ bytes in 0.2 s"):
            fetch(server, stall_seconds=0.2, retry_seconds=0.3)


def test_a_listing_that_drips_has_stalled():
    with ScriptedS3({"a": b"line"}) as server:
        server.script = [dripping(1, 0.2)]
        assert list(ar.read_text(server.url("*"), storage_options={**server.options, "stall_seconds": 0.3})) == ["line"]
        assert len(server.requests) == 3


def test_a_response_that_is_simply_slow_has_not_stalled():
    with ScriptedServer({"f.bin": DATA}) as server:
        server.rule = dripping(400, 0.02)
        assert fetch(server, stall_seconds=0.5) == DATA
        assert len(server.requests) == 1


def test_a_hedge_that_is_as_slow_as_the_first_request_is_replaced():
    async def work(storage):
        source = await open_url(storage, server.url("f.bin"))
        for start in range(8):
            await read(source, start, 10_000)
        server.script = [dripping(1, 0.02)] * 2
        assert await read(source, 0, 10_000) == DATA[:10_000]
        return storage.counters

    with ScriptedServer({"f.bin": DATA}) as server:
        counters = with_storage(work, hedge_seconds=0.05, stall_seconds=1000)
    assert counters.hedges >= 2 and counters.retries == 0
