"""Files in any text encoding, as UTF-8.

Bytes that are not text in their encoding come out as bytes that are not UTF-8. So they fail where they are split,
with their line, after the lines before them.
"""

import codecs
import re

from aiorecords.errors import ArgumentError, ArgumentTypeError

UTF8 = "utf-8"

_SIGNATURE_BYTES = 4
# UTF-32 first: its little-endian mark starts with that of UTF-16.
_MARKS = {codec: "\ufeff".encode(codec) for codec in (UTF8, "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")}
_UNMARKED = {"utf-16-le": re.compile(rb"([^\0]\0){2}"), "utf-16-be": re.compile(rb"(\0[^\0]){2}")}
_CONTROLS = re.compile(rb"[\0-\x08\x0e-\x1a]")

_KEEP_DAMAGE = "aiorecords.keep_damage"
codecs.register_error(_KEEP_DAMAGE, lambda error: ("\udcff", error.end))


def checked_encoding(encoding: str | None) -> str | None:
    """The standard name of the encoding that a user gave."""
    if encoding is None:
        return None
    if not isinstance(encoding, str):
        raise ArgumentTypeError(f"encoding must be a name such as 'utf-8', not {encoding!r}.")
    try:
        codecs.getincrementaldecoder(encoding)(_KEEP_DAMAGE).decode("line\n".encode(encoding))
    except (LookupError, ValueError):
        raise ArgumentError(f"encoding={encoding!r} is not a text encoding. Try 'utf-8' or 'cp1252'.") from None
    name = codecs.lookup(encoding).name
    return UTF8 if name == "utf-8-sig" else name


def is_text(head: bytes) -> bool:
    """Whether a file's first bytes are printable UTF-8, which compressed data never stays for long."""
    try:
        codecs.getincrementaldecoder(UTF8)().decode(head)
    except UnicodeDecodeError:
        return False
    return not _CONTROLS.search(head)


def encoding_problem(codec: str) -> str:
    other = "utf-8" if codec == "cp1252" else "cp1252"
    return f"the text is not valid {codec}. Pass the file's encoding, such as encoding={other!r}."


class Utf8Stream:
    """Turns one file's bytes into UTF-8, byte-order mark and all. Offsets count bytes of the result."""

    def __init__(self, encoding: str | None, offset: int = 0) -> None:
        """Only a file that is known to be UTF-8 can start from an `offset`."""
        self.codec = UTF8 if offset else encoding or UTF8
        self.wanted_offset = offset
        self._encoding = encoding
        self._signature = None if offset else b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unwanted_bytes = 0

    @property
    def is_settled(self) -> bool:
        """Whether enough of the file has come for `codec` to be right."""
        return self._signature is None

    def feed(self, data: bytes | memoryview, is_final: bool) -> bytes | memoryview:
        self.wanted_offset += len(data)
        if self._signature is not None:
            data = self._signature + data if self._signature else data
            if len(data) < _SIGNATURE_BYTES and not is_final:
                self._signature = bytes(data)
                return b""
            self._signature = None
            self.codec = _codec_of(bytes(data[:_SIGNATURE_BYTES]), self._encoding)
            if self.codec != UTF8:
                self._decoder = codecs.getincrementaldecoder(self.codec)(_KEEP_DAMAGE)
        if self._decoder is None:
            return data
        text = self._decoder.decode(bytes(data), is_final).encode(UTF8, "surrogatepass")
        dropped = min(self._unwanted_bytes, len(text))
        self._unwanted_bytes -= dropped
        return memoryview(text)[dropped:]

    def skip(self, size: int) -> None:
        """Leave out the next `size` bytes of the result. Only UTF-8 can do so without reading them."""
        if self._decoder is None:
            self.wanted_offset += size
        else:
            self._unwanted_bytes += size


def _codec_of(signature: bytes, encoding: str | None) -> str:
    for codec, mark in _MARKS.items():
        if signature.startswith(mark):
            return codec
    if encoding in (None, "utf-16"):
        for codec, pattern in _UNMARKED.items():
            if pattern.match(signature):
                return codec
    return f"{encoding}-le" if encoding in ("utf-16", "utf-32") else encoding or UTF8
