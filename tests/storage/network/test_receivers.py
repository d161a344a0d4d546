"""Bodies are received and decrypted on native threads, with the guarantees of the loop's own path."""

import asyncio
import socket
import threading

import pytest
import trustme

from aiorecords.storage.network import receivers
from aiorecords.storage.network.aiohttp_internals import BareSocket, DirectReceiver
from tests.support.leaks import open_descriptors
from tests.support.scripted import ScriptedServer, broken, tls_context
from tests.support.sections import reporting_cores
from tests.support.storage import open_url, random_bytes, read, with_storage

DATA = random_bytes(2_000_000)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["plain", "tls"])
def server(request):
    before = open_descriptors()
    with ScriptedServer({"f.bin": DATA}, tls=tls_context(trustme.CA()) if request.param == "tls" else None) as server:
        yield server
    assert open_descriptors() <= before and not receiver_threads()


def receiver_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("aiorecords-receive")]


def test_overlapping_ranges_spread_over_threads_and_none_is_received_on_the_loop(server, monkeypatch):
    async def work(storage):
        source = await open_url(storage, server.url("f.bin"))
        await read(source, 0, 1)
        for _ in range(3):
            starts = range(0, 1_400_000, 87_501)
            parts = await asyncio.gather(*(read(source, start, 600_000) for start in starts))
            assert parts == [DATA[start : start + 600_000] for start in starts]
        return len(receiver_threads())

    monkeypatch.delattr(DirectReceiver, "receive")
    with reporting_cores(16):
        assert with_storage(work, verify=False) > 1
    assert server.connection_count <= 17


def test_a_cancelled_read_writes_nothing_more_and_its_connection_is_not_reused(server):
    async def work(storage):
        source, buffer = await open_url(storage, server.url("f.bin")), bytearray(len(DATA))
        server.script = [broken(stall_at=500_000)]
        task = asyncio.create_task(source.read_into(0, memoryview(buffer)))
        while buffer[:500_000] != DATA[:500_000]:
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.wait([task])
        assert await read(source, 7, 900_000) == DATA[7:900_007] and not any(buffer[500_000:])

    with_storage(work, verify=False)
    assert server.connection_count == 2


def test_the_loop_receives_where_the_socket_cannot_be_reached(server, monkeypatch):
    async def work(storage):
        assert await read(await open_url(storage, server.url("f.bin")), 0, len(DATA)) == DATA
        assert not receiver_threads()

    monkeypatch.setattr(BareSocket, "under", lambda response: None)
    with_storage(work, verify=False)


def test_the_loop_receives_when_keys_are_logged(tmp_path, monkeypatch):
    """A thread that logged a key update would deadlock with a loop that cancels it."""

    async def work(storage):
        assert await read(await open_url(storage, server.url("f.bin")), 0, len(DATA)) == DATA
        assert not receiver_threads()

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with ScriptedServer({"f.bin": DATA}, tls=tls_context(authority)) as server:
        monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys"))
        with_storage(work, verify=str(tmp_path / "authority.pem"))
    assert "TRAFFIC_SECRET" in (tmp_path / "keys").read_text()


def test_an_unknown_kind_of_tls_object_is_declined():
    async def main():
        pool = receivers.ReceiverPool()
        try:
            assert pool.start(ours.fileno(), object(), memoryview(bytearray(9)), print) is None
        finally:
            pool.close()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        asyncio.run(main())
