"""Reading a whole file into memory."""

import contextlib
import io
import sys

from aiorecords._native import core
from aiorecords.storage.files.blocks import FIRST_BYTES, BlockReader
from aiorecords.storage.source import Source


async def read_whole(source: Source, limit: int | None = None, *, parallel: bool = False) -> bytes:
    """Read all of a file, or its first `limit` bytes, and close `source`.

    A file of known size takes one request, which suits callers that read many files at once. With `parallel`, a large
    file is downloaded as concurrent ranges instead.
    """
    whole, step, stop = io.BytesIO(), FIRST_BYTES, sys.maxsize if limit is None else limit
    reader = BlockReader(source, first_bytes=source.block_bytes) if parallel else None
    is_at_end = False
    async with contextlib.aclosing(reader or source):
        while not is_at_end and (offset := whole.tell()) < stop:
            if reader:
                is_at_end = not whole.write((await reader.read_at(offset))[: stop - offset])
            else:
                end = min(stop, offset + step if source.info.size is None else source.info.size)
                if end <= offset:
                    break
                buffer, step = memoryview(core.Block(end - offset)), 2 * step
                is_at_end = whole.write(buffer[: await source.read_into(offset, buffer)]) < len(buffer)
    return whole.getvalue()
