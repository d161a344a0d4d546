"""The cache file for one span (up to 64 MiB) of a remote file: a header, a checksum for each page, and the pages.

Pages are filled in any order. A page's checksum is written after it and is never zero, so it also says that the page
is there, and a reader needs no lock. docs/caching.md describes the format.
"""

import hashlib
import json
import os
import re
import struct
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aiorecords._native import core

VERSION = 1
MAGIC = b"AIORSPAN"
PAGE_BYTES = 16 << 10
SPAN_BYTES = 64 << 20
FILE_NAME = re.compile(r"[0-9a-f]{32}-\d+\.span")

_PREFIX = struct.Struct("<8sIII")
_ALIGNMENT = 64


class CorruptCacheError(Exception):
    """A cache file is truncated, malformed or fails a checksum."""


def name_digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def file_name(name: str, span: int) -> str:
    return f"{name_digest(name)}-{span}.span"


def digest_in(path: str) -> str:
    """The `name_digest` in the name of a span's file."""
    return os.path.basename(path).partition("-")[0]


def page_count(nbytes: int) -> int:
    return -(-nbytes // PAGE_BYTES)


def write_all(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    view = memoryview(data)
    while view:
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


class SpanHeader(NamedTuple):
    name: str
    size: int
    version: str
    span: int
    capacity: int
    """How many of the span's first bytes the file has room for."""
    group: str
    """The id of the dataset that cached it."""

    @property
    def content(self) -> tuple[str, int, str, int]:
        """The identity of the data: spans with equal values hold the same bytes."""
        return self.name, self.size, self.version, self.span

    def pack(self) -> bytes:
        text = json.dumps(self._asdict()).encode()
        return _PREFIX.pack(MAGIC, VERSION, len(text), core.crc32c(text)) + text

    @property
    def file_bytes(self) -> int:
        return _data_offset(len(self.pack()), self.capacity) + self.capacity


def _data_offset(header_bytes: int, capacity: int) -> int:
    return -(-(header_bytes + 4 * page_count(capacity)) // _ALIGNMENT) * _ALIGNMENT


class SpanFile:
    """An open span. Offsets count from the start of the span, and are page-aligned."""

    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self._descriptor = os.open(path, flags | os.O_NOFOLLOW)
        try:
            self._read_header()
        except BaseException:
            os.close(self._descriptor)
            raise

    def _read_header(self) -> None:
        # The checksums come in the same call, since each call releases the GIL.
        head = self._head = os.pread(self._descriptor, 1024 + 4 * page_count(SPAN_BYTES), 0)
        magic, version, length, self._seed = _PREFIX.unpack_from(head.ljust(_PREFIX.size))
        self._table = _PREFIX.size + length
        if magic != MAGIC or version != VERSION or length > 1 << 20:
            raise CorruptCacheError
        if self._table > len(head):
            head = os.pread(self._descriptor, self._table, 0)
        text = head[_PREFIX.size : self._table]
        if not text or core.crc32c(text) != self._seed:
            raise CorruptCacheError
        try:
            self.header = SpanHeader(**json.loads(text))
        except (TypeError, ValueError, RecursionError):
            raise CorruptCacheError from None
        if list(map(type, self.header)) != [*SpanHeader.__annotations__.values()]:
            raise CorruptCacheError
        if not 0 <= self.header.capacity <= min(SPAN_BYTES, self.header.size):
            raise CorruptCacheError
        self._data = _data_offset(self._table, self.header.capacity)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def checksums(self, offset: int, nbytes: int) -> NDArray[np.uint32]:
        """The stored checksums of the pages in this range, up to the span's capacity. A missing page has zero."""
        wanted = 4 * page_count(max(0, min(nbytes, self.header.capacity - offset)))
        start = self._table + 4 * (offset // PAGE_BYTES)
        table = self._head[start : start + wanted]
        if len(table) < wanted:
            table = os.pread(self._descriptor, wanted, start)
        return np.frombuffer(table.ljust(wanted, b"\0"), "<u4")

    def read(self, offset: int, buffer: memoryview) -> bytes:
        """Fill `buffer`, and return the checksums of what the file really holds there."""
        count = os.preadv(self._descriptor, [buffer], self._data + offset)
        return self._checksums_of(offset, buffer[:count]).ljust(4 * page_count(len(buffer)), b"\0")

    def page_run(self, start: int) -> "core._PageRun":
        """For native code to read while this is open. The span begins at `start` in the remote file."""
        return self._descriptor, start, self._data, self._seed, self.checksums(0, self.header.capacity).tobytes()

    def write(self, offset: int, data: memoryview) -> bool:
        """Write as much of `data` as there is room for, and return whether that was all."""
        kept = data[: max(0, self.header.capacity - offset)]
        write_all(self._descriptor, kept, self._data + offset)
        write_all(self._descriptor, self._checksums_of(offset, kept), self._table + 4 * (offset // PAGE_BYTES))
        return len(kept) == len(data)

    def _checksums_of(self, offset: int, data: memoryview) -> bytes:
        # Seeded, so that a page from another offset or version fails the check.
        return core.crc32c_pages(data, PAGE_BYTES, (self._seed + offset // PAGE_BYTES) & 0xFFFFFFFF)


def create(path: str, header: SpanHeader) -> None:
    """Make an empty span at its full length, which counts against the limit. Hold the ledger's lock."""
    temporary = os.path.join(os.path.dirname(path), "draft")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666), "wb") as file:
        file.write(header.pack())
        file.truncate(header.file_bytes)
    os.replace(temporary, path)


def read_header(path: str) -> SpanHeader | None:
    try:
        with SpanFile(path) as span:
            return span.header
    except (OSError, CorruptCacheError):
        return None
