"""The undocumented behaviour of aiohttp and asyncio that downloads and uploads rely on.

A change there could leave every result right and only make downloads slower, so each assumption is checked by itself.
"""

import asyncio

import aiohttp
import pytest

from aiorecords.storage.network import aiohttp_internals as internals
from aiorecords.storage.network.request import RequestBody
from aiorecords.storage.network.retry import Watchdog
from tests.support.scripted import ScriptedResponse, ScriptedServer
from tests.support.storage import random_bytes

DATA = random_bytes(3_000_000)


@pytest.fixture
def server():
    with ScriptedServer({"f": DATA}) as server:
        yield server


def with_session(work):
    async def main():
        options = {"response_class": internals.HeadersFirst, "read_bufsize": internals.BUFFER_BYTES}
        async with aiohttp.ClientSession(**options) as session:
            await work(session)

    asyncio.run(main())


def test_little_of_the_body_is_received_with_the_headers(server):
    async def work(session):
        async with session.get(server.url("f")) as response:
            assert 0 < response.content.total_bytes < 4 << 10
            assert internals.open_transport(response).max_size > 4 << 10

    with_session(work)


def test_a_body_can_bypass_aiohttp_and_its_connection_is_then_reused(server):
    async def work(session):
        for _ in range(2):
            async with session.get(server.url("f")) as response:
                assert not internals.can_bypass(response, 0)
                head, _ = await response.content.readchunk()
                assert internals.can_bypass(response, len(head))
                rest, counts = bytearray(len(DATA) - len(head)), []
                assert await internals.DirectReceiver(response, memoryview(rest), counts.append).receive()
                assert head + rest == DATA and sum(counts) == len(rest)
                assert response.content.total_bytes == len(head) and internals.open_transport(response) is None

    with_session(work)
    assert server.connection_count == 1


def test_a_payload_has_a_length_and_starts_again_each_time_it_is_sent(server):
    async def work(session):
        payload = internals.UploadPayload(RequestBody.of(DATA), watchdog)
        for _ in range(2):
            async with session.put(server.url("f"), data=payload) as response:
                await response.read()

    server.rule, watchdog = ScriptedResponse(), Watchdog(0, 60)
    with_session(work)
    assert [(request.headers["Content-Length"], request.body) for request in server.requests] == [("3000000", DATA)] * 2
    assert watchdog.moved_bytes == 2 * len(DATA)


def test_the_connector_counts_and_closes_its_idle_connections(server):
    async def main():
        connector = internals.CappedConnector()
        async with aiohttp.ClientSession(connector=connector) as session:
            responses = [await session.get(server.url("f")) for _ in range(3)]
            for response in responses[:2]:
                await response.read()
            assert [connector._trim(most) for most in (9, 2, 0)] == [3, 2, 1]
            assert await responses[2].read() == DATA
        connector.share.close()

    asyncio.run(main())
