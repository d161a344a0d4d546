"""The peers other than tf.data: a bare download, two bare processes, PyTorch's DataLoader and grain."""

import asyncio
import functools
import multiprocessing

from . import schemas
from .trial import Trial, over_batches, over_elements

RANGE_BYTES = 8 << 20
SMALL_SHARDS_AT_ONCE = 128
RANGES_AT_ONCE = 32


def download(*, source):
    """Fetch the bytes and drop them. It is told every URL and size, so it neither lists nor signs."""
    import aiohttp

    sizes = source["sizes"]
    at_once = SMALL_SHARDS_AT_ONCE if max(sizes) <= RANGE_BYTES else RANGES_AT_ONCE

    async def drain(session, ranges):
        received = 0
        for url, first, last in ranges:
            async with session.get(url, headers={"Range": f"bytes={first}-{last}"}) as response:
                async for block, _ in response.content.iter_chunks():
                    received += len(block)
        return received

    async def fetch():
        ranges = (
            (url, first, min(first + RANGE_BYTES, size) - 1)
            for url, size in zip(source["plain_urls"], sizes, strict=True)
            for first in range(0, size, RANGE_BYTES)
        )
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True, read_bufsize=1 << 20) as session:
            return sum(await asyncio.gather(*(drain(session, ranges) for _ in range(at_once))))

    def run():
        if (received := asyncio.run(fetch())) != sum(sizes):
            raise RuntimeError(f"Downloaded {received} bytes of {sum(sizes)}.")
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
