"""The peers that read no records: bare downloads, writes and processes, PyTorch's DataLoader and grain's maps."""

import asyncio
import atexit
import functools
import multiprocessing
import os
import time
from pathlib import Path
from urllib.parse import urlsplit

from . import schemas
from .trial import Trial, output_path, over_batches, over_elements

RANGE_BYTES = 8 << 20
SMALL_SHARDS_AT_ONCE = 128
RANGES_AT_ONCE = 32


def download(*, source, at_once=None):
    """Fetch the bytes on aiohttp and drop them. It is told every URL and size, so it neither lists nor signs."""
    import aiohttp

    async def fetch():
        async def drain(url, start, stop):
            received = 0
            async with session.get(url, headers={"Range": f"bytes={start}-{stop - 1}"}) as response:
                async for block, _ in response.content.iter_chunks():
                    received += len(block)
            return received

        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True, read_bufsize=1 << 20) as session:
            await _drain_all(source["plain_urls"], source["sizes"], drain, at_once)

    return _downloading(source, fetch)


def obstore_download(*, source, streams):
    """The same on obstore, which receives on Rust's threads. It is told every key and size."""
    import obstore

    # Off the clock: its threads abort the process if they are still busy when Python exits.
    atexit.register(time.sleep, 0.5)

    async def fetch():
        options = {"client_options": {"allow_http": True}}
        if source["store"] == "http":
            store = obstore.store.HTTPStore.from_url(source["paths"][0].removesuffix(source["keys"][0]), **options)
        else:
            given = source["storage_options"]
            options |= {"access_key_id": given["key"], "secret_access_key": given["secret"], "region": "us-east-1"}
            store = obstore.store.S3Store(urlsplit(source["paths"]).netloc, endpoint=given["endpoint_url"], **options)

        async def drain(key, start, stop):
            if not streams:
                return len(await store.get_range_async(key, start=start, end=stop))
            response = await store.get_async(key, options={"range": (start, stop)})
            return sum([len(block) async for block in response.stream(min_chunk_size=256 << 10)])

        await _drain_all(source["keys"], source["sizes"], drain)

    return _downloading(source, fetch)


def write(*, source):
    """Store records that are already encoded, and wait for the disk."""
    pieces, path = [Path(file).read_bytes() for file in source["files"]], output_path(None)

    def run():
        with open(path, "wb", buffering=0) as file:
            for piece in pieces:
                file.write(piece)
            os.fsync(file.fileno())
        return {"records": source["records"]}

    return Trial(run, None)


async def _drain_all(names, sizes, drain, at_once=None):
    ranges = (
        (name, start, min(start + RANGE_BYTES, size))
        for name, size in zip(names, sizes, strict=True)
        for start in range(0, size, RANGE_BYTES)
    )

    async def take_turns():
        return sum([await drain(*span) for span in ranges])

    at_once = at_once or (SMALL_SHARDS_AT_ONCE if max(sizes) <= RANGE_BYTES else RANGES_AT_ONCE)
    if (received := sum(await asyncio.gather(*(take_turns() for _ in range(at_once))))) != sum(sizes):
        raise RuntimeError(f"Downloaded {received} bytes of {sum(sizes)}.")


def _downloading(source, fetch):
    def run():
        asyncio.run(fetch())
        return {"records": source["records"]}

    return Trial(run, None)


def two_processes(*, count, loops):
    def build():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(functools.partial(schemas.compute, loops=loops), range(count), chunksize=25)

    return over_elements(build)


def data_loader(*, count, batched):
    import torch

    class Arrays(torch.utils.data.Dataset):
        def __len__(self):
            return count

        def __getitem__(self, index):
            return schemas.make_array(index)

    def build():
        size = schemas.ARRAY_BATCH_SIZE if batched else None
        return (tensor.numpy() for tensor in torch.utils.data.DataLoader(Arrays(), batch_size=size, num_workers=2))

    return over_batches(lambda: ({"value": batch} for batch in build())) if batched else over_elements(build)


def grain_maps(*, count):
    import grain

    def build():
        dataset = functools.reduce(grain.MapDataset.map, schemas.TRIVIAL_MAPS, grain.MapDataset.range(count))
        # Its default of sixteen reading threads is much slower on elements this cheap.
        return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))

    return over_elements(build)
