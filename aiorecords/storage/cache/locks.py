"""Locks that the system releases when their owner dies. None is waited for without a limit."""

import contextlib
import errno
import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator

from aiorecords.storage.cache.spans import PAGE_BYTES, name_digest, page_count

LOCK_SECONDS = 20.0


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def locked(path: str) -> Iterator[int]:
    """Open and exclusively lock `path`, and yield its descriptor."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b", buffering=0) as file:
        deadline = time.monotonic() + LOCK_SECONDS
        while not try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "Another process does not release its lock")
            time.sleep(0.001)
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough: a fork may have copied the descriptor.


class DownloadClaim:
    """The right to download some pages of a file. It only saves work: two writers of a page write the same bytes.

    It is a lock on a range of one empty file, in which each remote file has a region of its own.
    """

    def __init__(self, path: str, name: str) -> None:
        self._path = path
        self._name = name
        self._descriptor: int | None = None

    def acquire(self, offset: int, nbytes: int) -> bool:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_NOFOLLOW)
        start = (int(name_digest(self._name)[:8], 16) << 30) + offset // PAGE_BYTES
        return _set_lock(self._descriptor, fcntl.F_WRLCK, start, page_count(nbytes))

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            _set_lock(descriptor, fcntl.F_UNLCK, 0, 0)
            os.close(descriptor)


def _set_lock(descriptor: int, kind: int, start: int, length: int) -> bool:
    """False if the range is held elsewhere. OFD locks belong to the descriptor, so they also work within a process."""
    if sys.platform != "linux":
        return True
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
