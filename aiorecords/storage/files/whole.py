"""Reading a whole file into memory."""

import contextlib
import io
import sys
from collections.abc import Awaitable, Callable

from aiorecords._native import core
from aiorecords.storage.files.blocks import FIRST_BYTES, BlockReader
from aiorecords.storage.source import Source

MAX_REQUEST_BYTES = 16 << 20
"""What one request reads is held twice for a moment."""


async def read_whole(
    source: Source,
    limit: int | None = None,
    *,
    parallel: bool = False,
    reserve: Callable[[int], Awaitable[None]] | None = None,
) -> bytes:
    """Read all of a file, or its first `limit` bytes, and close `source`.

    A small file of known size takes one request, which suits callers that read many files at once. A large one, or with
    `parallel` any, is downloaded as concurrent ranges. `reserve(n)` is awaited before `n` bytes in all are held, except
    for the first request to a file of unknown size.
    """
    whole, step, stop = io.BytesIO(), FIRST_BYTES, sys.maxsize if limit is None else limit
    is_at_end = False
    async with contextlib.aclosing(BlockReader(source, first_bytes=source.block_bytes)) as reader:
        while not is_at_end and (offset := whole.tell()) < stop:
            size = source.info.size
            end = min(stop, offset + step if size is None else size)
            if end <= offset and not parallel:
                break
            if reserve and (offset or size):
                await reserve(end)
            if parallel := parallel or end - offset > MAX_REQUEST_BYTES:
                is_at_end = not whole.write((await reader.read_at(offset))[: stop - offset])
            else:
                buffer, step = memoryview(core.Block(end - offset)), 2 * step
                is_at_end = whole.write(buffer[: await source.read_into(offset, buffer)]) < len(buffer)
    return whole.getvalue()
