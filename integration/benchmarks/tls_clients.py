"""Ways to download over TLS, each of which drops the bytes. With `spins`, another thread keeps the GIL meanwhile."""

import asyncio
import atexit
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from .trial import Trial

RANGE_BYTES = 8 << 20
RANGES_AT_ONCE = 8


def _trial(source, spins, fetch):
    """`fetch(ranges)` takes `(file number, start, stop)` from the iterator until it ends, and returns the bytes."""

    def spin():
        while not is_over.is_set():
            pass

    def run():
        sizes = enumerate(source["sizes"])
        ranges = [(n, at, min(at + RANGE_BYTES, size)) for n, size in sizes for at in range(0, size, RANGE_BYTES)]
        if spins:
            threading.Thread(target=spin, daemon=True).start()
        received = fetch(iter(ranges))
        is_over.set()
        if received != sum(source["sizes"]):
            raise RuntimeError(f"Downloaded {received} bytes of {sum(source['sizes'])}.")
        return {"records": source["records"]}

    is_over = threading.Event()
    return Trial(run, None)


async def _in_tasks(ranges, drain, count=RANGES_AT_ONCE):
    async def take_turns():
        return sum([await drain(*span) for span in ranges])

    return sum(await asyncio.gather(*(take_turns() for _ in range(count))))


def _in_threads(count, work):
    with ThreadPoolExecutor(count) as threads:
        return sum(threads.map(lambda _: work(), range(count)))


def ours(*, source, spins):
    import aiorecords.storage.network.connection  # noqa: F401
    from aiorecords._native import core
    from aiorecords.storage.client import Storage

    async def fetch(ranges):
        async def drain(number, start, stop):
            return await files[number].read_into(start, memoryview(core.Block(stop - start)))

        storage = Storage({"verify": source["storage_options"]["verify"]})
        files = list(map(storage.open, await storage.expand(source["plain_urls"])))
        try:
            return await _in_tasks(ranges, drain)
        finally:
            await storage.aclose()

    return _trial(source, spins, lambda ranges: asyncio.run(fetch(ranges)))


def with_aiohttp(*, source, spins, loops, is_patched=False):
    import aiofastnet
    import aiohttp
    import yarl

    context = ssl.create_default_context(cafile=source["storage_options"]["verify"])

    async def fetch(ranges):
        async def drain(number, start, stop):
            url, headers = yarl.URL(source["plain_urls"][number], encoded=True), {"Range": f"bytes={start}-{stop - 1}"}
            async with session.get(url, headers=headers, ssl=context) as response:
                return sum([len(block) async for block, _ in response.content.iter_chunks()])

        if is_patched:
            aiofastnet.patch_loop()
        async with aiohttp.ClientSession(raise_for_status=True, read_bufsize=1 << 20) as session:
            return await _in_tasks(ranges, drain, RANGES_AT_ONCE // loops)

    return _trial(source, spins, lambda ranges: _in_threads(loops, lambda: asyncio.run(fetch(ranges))))


def with_obstore(*, source, spins):
    import obstore

    atexit.register(time.sleep, 0.5)  # Its threads abort the process if they are still busy when Python exits.
    given = source["storage_options"]
    options = {"access_key_id": given["key"], "secret_access_key": given["secret"], "region": "us-east-1"}
    options["client_options"] = {"root_certificate": Path(given["verify"]).read_text()}
    store = obstore.store.S3Store(urlsplit(source["paths"]).netloc, endpoint=given["endpoint_url"], **options)

    async def drain(number, start, stop):
        return len(await store.get_range_async(source["keys"][number], start=start, end=stop))

    return _trial(source, spins, lambda ranges: asyncio.run(_in_tasks(ranges, drain)))


def with_awscrt(*, source, spins):
    """Its HTTP client. The S3 client on top of it may ask the instance's metadata service."""
    from awscrt import http, io

    urls = list(map(urlsplit, source["plain_urls"]))
    trust = io.TlsContextOptions()
    trust.override_default_trust_store_from_path(None, source["storage_options"]["verify"])
    context = io.ClientTlsContext(trust)

    def fetch(ranges):
        tls, sizes = context.new_connection_options(), []
        tls.set_server_name(urls[0].hostname)
        connection = http.HttpClientConnection.new(urls[0].hostname, urls[0].port, tls_connection_options=tls).result()
        for number, start, stop in ranges:
            url = urls[number]
            headers = http.HttpHeaders([("Host", url.netloc), ("Range", f"bytes={start}-{stop - 1}")])
            request = http.HttpRequest("GET", f"{url.path}?{url.query}", headers)
            stream = connection.request(request, on_body=lambda chunk, **_: sizes.append(len(chunk)))
            stream.activate()
            stream.completion_future.result()
        return sum(sizes)

    return _trial(source, spins, lambda ranges: _in_threads(RANGES_AT_ONCE, lambda: fetch(ranges)))
