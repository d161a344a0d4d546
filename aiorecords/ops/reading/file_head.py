"""Reading the start of a file's content, and inferring a format's options from it."""

from collections.abc import Sequence

from aiorecords.engine import Scope
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.compression.streams import HEAD_BYTES, Decompressor, detect_compression
from aiorecords.formats.protocols import Format
from aiorecords.ops.reading.access import Access
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.source import FileInfo


def decompress_head(data: bytes, name: str, compression: str, form: Format | None, limit: int) -> tuple[bytes, bool]:
    """Up to `limit` bytes of a file's content, out of its first stored bytes, and whether any was left over."""
    if compression == "auto":
        compression = detect_compression(data[:HEAD_BYTES], form.is_uncompressed if form else lambda _: False)
    if compression == "none":
        return data[:limit], len(data) > limit
    decompressor, parts, size = Decompressor(compression, name), [], 0
    decompressor.feed(data)
    try:
        while size <= limit and (part := decompressor.read(min(CHUNK_BYTES, limit + 1 - size))):
            parts.append(part)
            size += len(part)
    except CorruptRecordError:
        # A sample is good as far as it goes. The corruption is reported when the file's turn comes.
        return b"".join(parts), True
    return b"".join(parts)[:limit], size > limit


async def infer_format(
    scope: Scope, access: Access, form: Format, compression: str, files: Sequence[FileInfo]
) -> Format:
    """`form`, with its options inferred from the first file that has elements. Every rank and epoch sees the same."""
    if not form.sample_bytes:
        return form
    # Compression can make data a little longer, and gives its output a block at a time.
    limit = 2 * form.sample_bytes + (256 << 10)
    for info in files:
        stored = await read_whole(access.open(scope, info), limit)
        sample, has_more = await scope.work(decompress_head, stored, info.name, compression, form, form.sample_bytes)
        if sample:
            inferred = await scope.work(form.inferred, info.name, sample, not has_more and len(stored) < limit)
            # A file with only a header decides nothing.
            if inferred is not form:
                return inferred
    return form.inferred(files[0].name, b"", True)
