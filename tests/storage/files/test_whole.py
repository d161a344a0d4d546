import threading
import tracemalloc

import pytest

from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.source import FileInfo, Source
from tests.support.scripted import ScriptedResponse, ScriptedServer
from tests.support.storage import fetch, random_bytes, with_storage

DATA = random_bytes(13 << 20)


def read(server, size=None, **options):
    url = server.url("f.bin")
    return with_storage(lambda storage: read_whole(storage.open(FileInfo(url, url, size)), **options))


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("has_ranges", [False, True])
@pytest.mark.parametrize("limit", [None, 0, 1, 256 << 10, 600_000, 600_001])
def test_the_file_or_its_first_bytes_are_read(parallel, has_ranges, limit):
    data = DATA[:600_000]
    with ScriptedServer({"f.bin": data}) as server:
        server.rule = None if has_ranges else ScriptedResponse(200, data, framing="chunked")
        assert read(server, limit=limit, parallel=parallel) == data[:limit]


@pytest.mark.parametrize(
    ("size", "is_known", "requests"), [(0, True, 0), (len(DATA), True, 1), (9, False, 1), (len(DATA), False, 2)]
)
def test_a_known_size_takes_one_request_and_an_unknown_one_at_most_two(size, is_known, requests):
    with ScriptedServer({"f.bin": DATA[:size]}) as server:
        assert read(server, size if is_known else None) == DATA[:size]
        assert len(server.requests) == requests


def test_read_bytes_downloads_ranges_in_parallel():
    def rule(request, default):
        if request.headers["Range"].startswith((f"bytes={4 << 20}-", f"bytes={8 << 20}-")):
            both_in_flight.wait(60)
            overlapping.append(request)

    both_in_flight, overlapping = threading.Barrier(2), []
    with ScriptedServer({"f.bin": DATA}) as server:
        server.rule = rule
        assert fetch(server, hedge_seconds=1000) == DATA
    assert len(overlapping) == 2


def test_a_parallel_read_holds_the_file_only_once():
    class Zeros(Source):
        info = FileInfo("zeros", "zeros", 200 << 20)

        async def read_into(self, offset, buffer):
            return len(buffer)

        async def aclose(self):
            pass

    async def work(storage):
        tracemalloc.start()
        try:
            return len(await read_whole(Zeros(), parallel=True)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    size, peak = with_storage(work)
    assert size == 200 << 20 and peak < 1.4 * size
