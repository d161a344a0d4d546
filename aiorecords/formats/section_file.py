"""What a `SectionReader` reads: a local file's descriptor, or the pages of a remote file in the shard cache.

Pages are verified as they are read. One that is missing or corrupt raises `OSError`.
"""

import os
from typing import TypeAlias

from aiorecords._native import core

SectionFile: TypeAlias = "int | core._Pages"


def read_into(file: SectionFile, buffer: memoryview, offset: int) -> int:
    return os.preadv(file, [buffer], offset) if isinstance(file, int) else core.read_pages(file, buffer, offset)


def read_at(file: SectionFile, nbytes: int, offset: int) -> bytes:
    buffer = memoryview(bytearray(nbytes))
    return bytes(buffer[: read_into(file, buffer, offset)])
