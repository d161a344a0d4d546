"""The gzip, zlib and zstd wrappers, each read by a generator that yields output, or b"" when it needs input.

A library that meets a fault drops the output of that whole call. So headers, trailers and zstd's blocks are told
apart here, and the libraries get nothing that could fail after good output, except deflate data itself.
"""

import re
import struct
import zlib
from collections import deque
from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[bytes, None, T]

PIECE_BYTES = 1 << 20
REPLAY_BYTES = 4 << 20
"""A deflate stream's input is kept up to this size, to be inflated again with care if it proves invalid."""
ZSTD_WINDOW_BYTES = 128 << 20

_GZIP_MAGIC = re.compile(rb"\x1f\x8b\x08[\x00-\x1f]")
_GZIP_HEADER_CRC, _GZIP_EXTRA, _GZIP_NAME, _GZIP_COMMENT = 2, 4, 8, 16
_UNSUPPORTED_MAGIC = {rb"BZh[1-9]1AY": "bzip2", rb"\xfd7zXZ\0": "xz", rb"PK\x03\x04": "zip or xlsx"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_ZSTD_REPEATED_BYTE = 1
_ZSTD_BLOCK_BYTES = 128 << 10


class Fault(Exception):
    """The compressed data is not valid."""

    dropped_output = False


class Stream:
    """Compressed bytes that have arrived and wait to be used."""

    def __init__(self) -> None:
        self.offset = 0
        self.in_member = False
        self.max_output_bytes = 1
        self._pieces: deque[memoryview] = deque()

    def add(self, data: bytes | memoryview) -> None:
        if len(data):
            self._pieces.append(memoryview(data))

    def put_back(self, data: bytes | memoryview) -> None:
        if len(data):
            self._pieces.appendleft(memoryview(data))
            self.offset -= len(data)

    def wait(self) -> Steps[None]:
        while not self._pieces:
            yield b""

    def some(self, max_bytes: int) -> Steps[memoryview]:
        yield from self.wait()
        piece = self._pieces.popleft()
        self.offset += len(piece)
        self.put_back(piece[max_bytes:])
        return piece[:max_bytes]

    def exactly(self, count: int) -> Steps[bytes]:
        parts = []
        while count:
            parts.append((yield from self.some(count)))
            count -= len(parts[-1])
        return b"".join(parts)

    def skip(self, count: int) -> Steps[None]:
        while count:
            count -= len((yield from self.some(count)))

    def skip_past_zero(self) -> Steps[None]:
        while (end := bytes(piece := (yield from self.some(4096))).find(0)) < 0:
            pass
        self.put_back(piece[end + 1 :])


def packing_problem(head: bytes) -> str | None:
    """What to say of a file that could not be read, if it starts like one in a wrapper that is not supported."""
    for magic, kind in _UNSUPPORTED_MAGIC.items():
        if re.match(magic, head):
            return f"the file is packed as {kind}, which is not supported. Unpack it, or use gzip or zstd."
    return None


def compression_by_magic(head: bytes) -> str | None:
    """The compression whose first bytes `head` has. For zlib, one plain file in two thousand has them too."""
    if _GZIP_MAGIC.match(head):
        return "gzip"
    if head.startswith(_ZSTD_MAGIC) or _ZSTD_SKIPPABLE.match(head):
        return "zstd"
    if len(head) >= 2 and head[0] & 0x8F == 8 and not head[1] & 0x20 and (head[0] << 8 | head[1]) % 31 == 0:
        return "zlib"
    return None


def inflate(stream: Stream, kind: str, careful: bool) -> Steps[None]:
    """Inflate members without end. The file may stop whenever `stream.in_member` is False."""
    zstd = _zstd_decompressor() if kind == "zstd" else None
    piece_bytes = PIECE_BYTES
    while True:
        yield from stream.wait()
        stream.in_member = True
        start = stream.offset
        magic = yield from stream.exactly(4)
        _check_magic(magic, kind, start)
        try:
            if kind == "zstd":
                yield from _zstd_frame(stream, magic, zstd)
            elif kind == "gzip":
                yield from _gzip_member(stream, magic, piece_bytes, careful)
            else:
                stream.put_back(magic[2:])
                yield from _zlib_stream(stream, piece_bytes, careful)
        except Fault as fault:
            fault.args = (f"the {kind} data that starts at byte {start} cannot be read: {fault}. Replace the file.",)
            raise
        stream.in_member = False
        # What a member leaves of its last piece is copied, so small members get small pieces.
        piece_bytes = 2 * (stream.offset - start)


def _check_magic(magic: bytes, kind: str, offset: int) -> None:
    found = compression_by_magic(magic)
    if found == kind:
        return
    if offset:
        raise Fault(f"the {kind} data is followed by something else at byte {offset}. Replace the file.")
    seems = f"starts like {found}" if found else "does not seem to be compressed"
    raise Fault(f"this is not {kind} data. It {seems}: pass compression={found or 'none'!r}, or 'auto'.")


def _gzip_member(stream: Stream, magic: bytes, piece_bytes: int, careful: bool) -> Steps[None]:
    flags = magic[3]
    yield from stream.skip(6)
    if flags & _GZIP_EXTRA:
        yield from stream.skip(int.from_bytes((yield from stream.exactly(2)), "little"))
    for text in (_GZIP_NAME, _GZIP_COMMENT):
        if flags & text:
            yield from stream.skip_past_zero()
    if flags & _GZIP_HEADER_CRC:
        yield from stream.skip(2)
    checksum, size = yield from _deflate_data(stream, "gzip", piece_bytes, careful)
    if (yield from stream.exactly(8)) != struct.pack("<II", checksum, size & 0xFFFFFFFF):
        raise Fault("it does not match its checksum")


def _zlib_stream(stream: Stream, piece_bytes: int, careful: bool) -> Steps[None]:
    checksum, _ = yield from _deflate_data(stream, "zlib", piece_bytes, careful)
    if (yield from stream.exactly(4)) != struct.pack(">I", checksum):
        raise Fault("it does not match its checksum")


def _deflate_data(stream: Stream, kind: str, piece_bytes: int, careful: bool) -> Steps[tuple[int, int]]:
    """Inflate raw deflate data, and return the output's checksum and size."""
    if careful:
        return (yield from _deflate_data_carefully(stream, kind, 0))
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP_NO_HDR if kind == "gzip" else igzip_lib.DECOMP_ZLIB_NO_HDR
    inflater: Any = igzip_lib.IgzipDecompressor(flag)
    invalid: Any = igzip_lib.IsalError
    start, size, is_drained = stream.offset, 0, True
    kept: list[memoryview] = []
    while not inflater.eof:
        piece: bytes | memoryview = b""
        if is_drained:
            piece = yield from stream.some(min(PIECE_BYTES, max(piece_bytes, stream.offset - start)))
            kept.append(piece)
            if stream.offset - start > REPLAY_BYTES:
                kept.clear()
        limit = stream.max_output_bytes
        try:
            output = inflater.decompress(piece, limit)
        except invalid:
            break
        # Not `needs_input`: output may still be waiting inside when all the input has been taken.
        is_drained = len(output) < limit
        size += len(output)
        if output:
            yield output
    else:
        stream.put_back(inflater.unused_data)
        return inflater.crc, size
    if not kept:
        fault = Fault("its compressed data is invalid")
        fault.dropped_output = True
        raise fault
    for piece in reversed(kept):
        stream.put_back(piece)
    return (yield from _deflate_data_carefully(stream, kind, size))


def _deflate_data_carefully(stream: Stream, kind: str, given_bytes: int) -> Steps[tuple[int, int]]:
    """As `_deflate_data`, up to the very byte that is invalid. The first `given_bytes` of output are left out."""
    update = zlib.crc32 if kind == "gzip" else zlib.adler32
    inflater, checksum, size = zlib.decompressobj(-zlib.MAX_WBITS), update(b""), 0
    step_bytes = 4096  # Deflate expands at most 1032 times.
    while not inflater.eof:
        piece = yield from stream.some(step_bytes)
        before = inflater.copy() if step_bytes > 1 else None
        try:
            output = inflater.decompress(piece)
        except zlib.error:
            if before is None:
                raise Fault("its compressed data is invalid") from None
            stream.put_back(piece)
            inflater, step_bytes = before, 1
            continue
        checksum = update(output, checksum)
        if new := output[max(0, given_bytes - size) :]:
            yield new
        size += len(output)
    stream.put_back(inflater.unused_data)
    return checksum, size


def _zstd_decompressor() -> Any:
    import zstandard

    return zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW_BYTES)


def _zstd_frame(stream: Stream, magic: bytes, decompressor: Any) -> Steps[None]:
    """Inflate a frame block by block, which also bounds the output: the library has no limit of its own."""
    if magic != _ZSTD_MAGIC:
        yield from stream.skip(int.from_bytes((yield from stream.exactly(4)), "little"))
        return
    # One byte more than a block, or a full buffer would make the library try again.
    inflater = decompressor.decompressobj(write_size=_ZSTD_BLOCK_BYTES + 1)
    (flags,) = yield from stream.exactly(1)
    is_single_segment, has_checksum = flags >> 5 & 1, flags >> 2 & 1
    rest = 1 - is_single_segment + (0, 1, 2, 4)[flags & 3] + (is_single_segment, 2, 4, 8)[flags >> 6]
    yield from _zstd_step(inflater, magic + bytes([flags]) + (yield from stream.exactly(rest)))
    is_last = False
    while not is_last:
        header = yield from stream.exactly(3)
        fields = int.from_bytes(header, "little")
        is_last = bool(fields & 1)
        size = 1 if fields >> 1 & 3 == _ZSTD_REPEATED_BYTE else fields >> 3
        yield from _zstd_step(inflater, header + (yield from stream.exactly(size)))
    if has_checksum:
        yield from _zstd_step(inflater, (yield from stream.exactly(4)))
    if not inflater.eof:
        raise Fault("its compressed data is invalid")


def _zstd_step(inflater: Any, data: bytes) -> Steps[None]:
    import zstandard

    try:
        output = inflater.decompress(data)
    except zstandard.ZstdError as error:
        raise Fault(str(error).rpartition(": ")[2].lower()) from None
    if output:
        yield output
