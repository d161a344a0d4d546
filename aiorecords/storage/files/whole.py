"""Reading a whole file into memory."""

from aiorecords._native import core
from aiorecords.storage.source import Source


async def read_whole(source: Source, limit: int | None = None) -> bytes:
    """All of a file, or its first `limit` bytes, in one request if its size is known. The source is then closed."""
    parts: list[memoryview] = []
    offset, step = 0, 256 << 10
    try:
        while limit is None or offset < limit:
            size = source.info.size
            wanted = min(step if size is None else size - offset, (limit or 1 << 62) - offset)
            if wanted <= 0:
                break
            buffer = memoryview(core.Block(wanted))
            count = await source.read_into(offset, buffer)
            parts.append(buffer[:count])
            offset, step = offset + count, 2 * step
            if count < wanted:
                break
    finally:
        await source.aclose()
    return b"".join(parts)
