"""The footer of an ArrayRecord file, which lists its chunks, and what to say of a file that has none.

The last block of 64 KiB starts with the postscript, a chunk that gives the offset of the footer, which is a chunk too.
"""

import re
from typing import NamedTuple

import numpy as np

from aiorecords._native import core
from aiorecords.errors import CorruptRecordError, DataError, MissingExtraError, ParseError
from aiorecords.formats.array_record.chunks import ANY_COUNT, MAX_CHUNK_BYTES, TRANSPOSED, decode_chunks
from aiorecords.formats.compression.wrappers import compression_by_magic
from aiorecords.formats.indexed import StoredFile
from aiorecords.formats.record_blocks import Undecodable
from aiorecords.formats.records import UNKNOWN, Records
from aiorecords.formats.signatures import SIGNATURE_BYTES, kind_of
from aiorecords.values.composite import Indices

BLOCK_BYTES = 64 << 10
MAGIC = 0x71930E704FDAE05E
FIRST_CHUNK = 64
MAX_FOOTER_BYTES = 256 << 20
MAX_POSTSCRIPT_BYTES = 1 << 10

_WRAPPER = re.compile(rb"\x0a[\x80-\xff]{0,9}[\0-\x7f]")
_JOINED = "If it is several files joined together, read them separately. Otherwise copy it again."


class ChunkList(NamedTuple):
    rows: Indices
    edges: Indices
    decoded_bytes: Indices


def read_chunk_list(file: StoredFile) -> ChunkList:
    end = file.size - BLOCK_BYTES
    start = _footer_offset(file, end)
    if not FIRST_CHUNK <= start < end or end - start > MAX_FOOTER_BYTES:
        problem = f"its postscript puts the footer at byte {start}, outside the {MAX_FOOTER_BYTES >> 20} MiB before it"
        raise _error(file, end, f"{problem}. {_JOINED}")
    stored = file.read(start, end)
    try:
        footer = _chunk(stored, start, MAX_CHUNK_BYTES)
    except MissingExtraError as error:
        raise MissingExtraError(f"{file.name}: {error}", name=error.name) from None
    if isinstance(footer, Undecodable):
        raise _error(file, start, f"its footer cannot be read: {footer.problem}")
    # In two files joined by `cat`, the second one's postscript may point at the first one's footer.
    if len(stored) - max(len(footer), _extent(stored, start)) > BLOCK_BYTES + MAX_POSTSCRIPT_BYTES:
        raise _error(file, start, f"more than padding follows its footer. {_JOINED}")
    return _parsed(file, footer, start)


def _footer_offset(file: StoredFile, end: int) -> int:
    if end > 0 and end % BLOCK_BYTES == 0:
        postscript = _chunk(file.read(end, end + MAX_POSTSCRIPT_BYTES), end, MAX_POSTSCRIPT_BYTES)
        if isinstance(postscript, Records) and (fields := _integers(postscript)) is not None and fields[0, 1] == MAGIC:
            return int(fields[0, 0])
    head = bytes(file.read(0, SIGNATURE_BYTES))
    if not head:
        raise _error(file, 0, "it is empty, so it is not an ArrayRecord file. Write it again, or leave it out.")
    if (kind := kind_of(head)) is None:
        problem = f"it is not an ArrayRecord file: it starts with {head[:8]!r}"
        raise _error(file, 0, f"{problem}. Use another reader, or a narrower pattern.")
    if compression_by_magic(head) in ("gzip", "zstd"):
        raise _error(file, 0, f"it is {kind.name} as a whole, which hides its footer. Decompress it first.")
    if kind.reader != "read_array_record":
        raise _error(file, 0, kind.problem)
    problem = (
        "it does not end with an intact postscript, so its records cannot be found. It is truncated or corrupt, its "
        "writer was not closed, or it is a plain Riegeli file. Copy it or write it again."
    )
    raise _error(file, file.size if end % BLOCK_BYTES else end, problem)


def _parsed(file: StoredFile, footer: Records, start: int) -> ChunkList:
    """The first record wraps the file's metadata, and each later one is a chunk's offset, size and count."""
    (first,) = footer.slice(0, 1).tolist()
    wrapper = _WRAPPER.match(first)
    metadata, entries = (
        wrapper and _integers(Records.of([first[wrapper.end() :]])),
        _integers(footer.slice(1, len(footer))),
    )
    if metadata is None or entries is None:
        raise _error(file, start, "its footer is not that of an ArrayRecord file. Write it again.")
    version, chunks, records = metadata[0].tolist()
    if version != 1:
        raise _error(file, start, f"it has version {version} of ArrayRecord, and only 1 can be read.", ParseError)
    if b"transpose:true" in first and records:
        raise _error(file, start, TRANSPOSED, ParseError)
    offsets, sizes, counts = entries.T
    edges, rows = np.append(offsets, start), np.append(0, np.cumsum(counts))
    # A writer pads a chunk to a byte for each record, which also bounds the sum.
    is_ordered = edges.min() >= FIRST_CHUNK and ((counts > 0) & (counts <= np.diff(edges)) & (sizes >= 0)).all()
    if not is_ordered or (chunks, records) != (len(counts), rows[-1]):
        raise _error(file, start, "its footer's list of chunks does not fit the file. Write it again.")
    return ChunkList(rows, edges, sizes.copy())


def _chunk(stored: memoryview, offset: int, max_bytes: int) -> Records | Undecodable:
    chunk = Records((stored,), np.array([[0, 0, len(stored), UNKNOWN, 0, offset]], np.int64))
    first, *others = decode_chunks(chunk, np.array([ANY_COUNT], np.int64), max_bytes)
    return next((part for part in others if isinstance(part, Undecodable)), first)


def _extent(stored: memoryview, offset: int) -> int:
    """How many bytes the intact chunk at the start of `stored` takes, with its block headers, or up to 24 more."""
    before = -offset % BLOCK_BYTES
    header = bytes(stored[: min(before, 16)]) + bytes(stored[before + 24 : before + 40])
    size = 40 + int.from_bytes(header[8:16], "little")
    return size + 24 * (1 + size // (BLOCK_BYTES - 24))


def _integers(messages: Records) -> Indices | None:
    fields = core.read_integers(messages.buffers, messages.table)
    return None if fields is None else np.frombuffer(memoryview(fields), np.int64).reshape(-1, 3)


def _error(file: StoredFile, offset: int, problem: str, kind: type[DataError] = CorruptRecordError) -> DataError:
    return kind(f"{file.name}: at byte {offset}: {problem}", url=file.name, offset=offset)
