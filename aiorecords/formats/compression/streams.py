"""Compression of whole files: naming it, recognising it, undoing it in bounded steps, and applying it."""

import re
import zlib
from collections.abc import Callable
from typing import Any

from aiorecords.errors import ArgumentError, ArgumentTypeError, CorruptRecordError
from aiorecords.formats.compression import wrappers
from aiorecords.formats.compression.wrappers import compression_by_magic

COMPRESSIONS = ("auto", "none", "gzip", "zlib", "zstd")
HEAD_BYTES = 1024
"""How much of a file's start `detect_compression` wants."""

_NOTHING = memoryview(b"")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def check_compression(value: object) -> str:
    """The one of `COMPRESSIONS` that `value` stands for. None and "" mean "none", and case does not matter."""
    if value is not None and not isinstance(value, str):
        raise ArgumentTypeError(f"compression must be a str or None, not {type(value).__name__}")
    kind = (value or "none").lower()
    if kind not in COMPRESSIONS:
        raise ArgumentError(f"compression must be one of {', '.join(map(repr, COMPRESSIONS))}, not {value!r}")
    return kind


def detect_compression(head: bytes, is_uncompressed: Callable[[bytes], bool]) -> str:
    """The compression of the file that starts with `head`, which is under `HEAD_BYTES` only for a shorter file."""
    head = bytes(head[:HEAD_BYTES])
    kind = compression_by_magic(head)
    if kind is None or is_uncompressed(head) or (kind == "zlib" and not _inflates(head)):
        return "none"
    return kind


def _inflates(head: bytes) -> bool:
    trial = zlib.decompressobj()
    try:
        trial.decompress(head)
    except zlib.error:
        return False
    # A little text can pass for the start of a stream, but real streams soon hold bytes that text does not.
    return trial.eof or head[:2] in (b"\x78\x9c", b"\x78\xda") or bool(_CONTROL_BYTE.search(head))


class Decompressor:
    """Inflates the file `name`, which holds any number of members, streams or frames of the compression `kind`.

    All that precedes a fault is returned before the fault is raised, with one exception, told by `dropped_output`.
    """

    def __init__(self, kind: str, name: str, *, careful: bool = False) -> None:
        self.dropped_output = False
        """Invalid deflate data, megabytes into a stream, took the output of one `read` with it. An inflater made
        with `careful`, which is slower, gets that output too."""
        self._kind = kind
        self._name = name
        self._stream = wrappers.Stream()
        self._steps = wrappers.inflate(self._stream, kind, careful)
        self._output = _NOTHING
        self._problem: str | None = None

    def feed(self, data: bytes | memoryview) -> None:
        """Add the file's next bytes. They are kept, not copied, so nobody may write to them again."""
        self._stream.add(data)

    def read(self, max_bytes: int) -> memoryview:
        """Up to `max_bytes` of output. Empty when more input is needed."""
        if not self._output and self._problem is None:
            self._output = memoryview(b"".join(self._gather(max_bytes)))
        if not self._output:
            self._raise_problem()
        output = self._output[:max_bytes]
        self._output = self._output[max_bytes:] or _NOTHING
        return output

    def finish(self) -> None:
        """Raise unless the file may end here. Call it once `read` has nothing more."""
        if self._problem is None and self._stream.in_member:
            self._problem = (
                f"the {self._kind} data is cut short: the file ends in mid-stream, at byte {self._stream.offset}. "
                "Replace the file."
            )
        self._raise_problem()

    def _gather(self, max_bytes: int) -> list[bytes]:
        self._stream.max_output_bytes = max_bytes
        parts, size = [], 0
        try:
            # Small members are joined; a large part goes out as it is.
            while size <= max_bytes // 4 and (part := next(self._steps)):
                parts.append(part)
                size += len(part)
        except wrappers.Fault as fault:
            self._problem = str(fault)
            self.dropped_output = fault.dropped_output
        return parts

    def _raise_problem(self) -> None:
        if self._problem is not None:
            raise CorruptRecordError(f"{self._name}: {self._problem}", url=self._name)


class Compressor:
    """Compresses one file. The same bytes in the same pieces give the same file: no time or name goes into it."""

    def __init__(self, kind: str) -> None:
        self._compressor: Any
        if kind == "zstd":
            import zstandard

            self._compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
        else:
            from isal import isal_zlib

            self._compressor = isal_zlib.compressobj(wbits={"gzip": 31, "zlib": 15}[kind])

    def compress(self, data: bytes | memoryview) -> bytes:
        """The next bytes of the file, which may lag behind `data`."""
        return bytes(self._compressor.compress(data))

    def finish(self) -> bytes:
        """The last bytes of the file."""
        return bytes(self._compressor.flush())
