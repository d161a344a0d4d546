"""Finding the chunks of a file whose footer is lost, by going from each header to the next."""

import numpy as np

from aiorecords.formats.array_record.chunks import MAX_CHUNK_BYTES, chunk_at
from aiorecords.formats.array_record.footer import FIRST_CHUNK, MAX_FOOTER_BYTES, ChunkList, metadata_of
from aiorecords.formats.array_record.headers import MAX_HEADER_BYTES, header_at
from aiorecords.formats.indexed import StoredFile
from aiorecords.formats.record_blocks import Undecodable

WINDOW_BYTES = 1 << 20


def intact_chunks(file: StoredFile) -> ChunkList:
    """Those before the footer, the first bad header or the end of the file. Their data is not verified yet."""
    starts: list[int] = []
    counts, sizes, stop = [0], [], FIRST_CHUNK
    window, window_start, start = memoryview(b""), 0, FIRST_CHUNK
    while start < file.size:
        if start + MAX_HEADER_BYTES > window_start + len(window):
            window, window_start = file.read(start, start + WINDOW_BYTES), start
        header = header_at(window[start - window_start :], start)
        if header is None or header.end > file.size or header.kind not in b"rmp":
            break
        if header.records:
            if header.records == len(starts) + 1 and _may_be_footer(file, start, header.end, len(starts)):
                break
            starts.append(start)
            counts.append(header.records)
            sizes.append(min(header.decoded_bytes, MAX_CHUNK_BYTES))
            stop = header.end
        start = header.end
    return ChunkList(np.cumsum(counts), np.array([*starts, stop]), np.array(sizes, np.int64))


def _may_be_footer(file: StoredFile, start: int, stop: int, chunks: int) -> bool:
    """Only its content tells a footer from a chunk of records."""
    if stop - start > MAX_FOOTER_BYTES:
        return True
    records = chunk_at(file.read(start, stop), start, MAX_CHUNK_BYTES)
    return isinstance(records, Undecodable) or ((found := metadata_of(records)) is not None and found.chunks == chunks)
