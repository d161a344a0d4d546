"""Shorthand for tests of `Storage`."""

import asyncio
import contextlib
import random
import traceback

from aiorecords.storage.client import Storage

FAST_RETRIES = {"backoff_seconds": 0.001, "retry_seconds": 5}


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def with_storage(work, server=None, **options):
    """Await `work(storage)`, and check that closing the storage leaves no task."""

    async def main():
        try:
            storage = Storage({**FAST_RETRIES, **(server.options if server else {}), **options})
            async with contextlib.aclosing(storage):
                return await work(storage)
        finally:
            assert asyncio.all_tasks() == {asyncio.current_task()}

    return asyncio.run(main())


async def open_url(storage, url):
    (info,) = await storage.expand([url])
    return storage.open(info)


async def read(source, offset, count):
    buffer = bytearray(count)
    return bytes(buffer[: await source.read_into(offset, memoryview(buffer))])


def fetch(server, name="f.bin", **options):
    return with_storage(lambda storage: storage.read_bytes(server.url(name)), server, **options)


def store(server, data, name="f.bin", **options):
    return with_storage(lambda storage: storage.write_bytes(server.url(name), data), server, **options)


def expand(patterns, server=None, **options):
    return list(with_storage(lambda storage: storage.expand(list(map(str, patterns))), server, **options))


def chained_messages(error):
    """The messages of an error and of everything chained to it, shown or not."""
    text = ""
    while error is not None:
        text += "".join(traceback.format_exception_only(error)) + repr(error)
        error = error.__cause__ or error.__context__
    return text
