"""Record counts that took a read of the files or their indexes to learn, remembered on disk.

An entry is one small JSON file, named for the format and the versions of the files. It is only ever an aid: one that
is missing, corrupt or unwritable means counting again. Its checksum lets it be written in place and read with no lock.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from aiorecords.formats.protocols import FileFormat
from aiorecords.formats.tfrecord.index import IndexMark, are_marks_of
from aiorecords.storage.cache.locks import try_lock
from aiorecords.storage.cache.spans import write_all
from aiorecords.storage.source import FileInfo
from aiorecords.versioning import bumped_versions

VERSIONS = (1, 2)
"""The first holds only plain numbers, and is still written where that is all there is."""
MAX_NUMBER = 1 << 44
"""Of records or bytes in one file. It leaves room to add up the files in 64 bits."""
SUBFOLDER = "counts"
MALFORMED = (ValueError, TypeError, LookupError, RecursionError)


class RecordCount(NamedTuple):
    records: int
    marks: tuple[IndexMark, ...] = ()
    """Of the file's index, if it has a long one."""

    def to_json(self) -> object:
        return self if self.marks else self.records

    @classmethod
    def from_json(cls, row: Any) -> "RecordCount":
        """Anything that no file could have raises one of `MALFORMED`."""
        records, marks = row if isinstance(row, list) else (row, ())
        count = cls(records, tuple(IndexMark(*mark) for mark in marks))
        are_numbers = all(type(number) is int and 0 <= number < MAX_NUMBER for number in chain([records], *marks))
        if not are_numbers or not are_marks_of(count.marks, records):
            raise ValueError
        return count


Counts = list[RecordCount | None]
"""One for each file. None where it was to come from an index, and the file has none."""


def reading_of(form: FileFormat, *options: object) -> str:
    """All that decides a count, besides the file."""
    return " ".join(map(str, [form.identity(), *options, *bumped_versions([form.name])]))


def counts_path(cache_dir: str | None, reading: str, files: Sequence[FileInfo]) -> Path:
    key = json.dumps([reading, [(info.name, info.size, info.version) for info in files]])
    folder = cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aiorecords")
    return Path(folder, SUBFOLDER, f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json")


def pack_entry(version: int, counts: object) -> bytes:
    return json.dumps({"aiorecords_counts": version, "counts": counts, "checksum": _checksum(counts)}).encode()


def unpack_entry(data: bytes, versions: Sequence[int]) -> Any:
    """The `counts` that `pack_entry` was given. Anything else raises one of `MALFORMED`."""
    entry = json.loads(data)
    if entry["aiorecords_counts"] not in versions or entry["checksum"] != _checksum(entry["counts"]):
        raise ValueError
    return entry["counts"]


def load_counts(path: Path) -> Counts | None:
    with contextlib.suppress(OSError, *MALFORMED):
        rows = unpack_entry(path.read_bytes(), VERSIONS)
        return [None if row is None else RecordCount.from_json(row) for row in rows]
    return None


class CountsClaim:
    """The right to make an entry: a lock on its file, which ends with the process. It only saves work."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._is_locked = False

    def acquire(self) -> bool:
        """False while another has it. Where the folder cannot be written or locked, everyone has it."""
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            self._is_locked = try_lock(self._descriptor)
            return self._is_locked
        return True

    def touch(self) -> None:
        """Show those who wait that the work goes on."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)

    def last_touched(self) -> int | None:
        with contextlib.suppress(OSError):
            return os.stat(self._path).st_mtime_ns
        return None

    def save(self, counts: Counts) -> bool:
        if self._descriptor is not None:
            rows = [count and count.to_json() for count in counts]
            data = pack_entry(1 if all(isinstance(row, int) for row in rows) else 2, rows)
            with contextlib.suppress(OSError):
                write_all(self._descriptor, data, 0)
                os.ftruncate(self._descriptor, len(data))
                return True
        return False

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return
        if self._is_locked:
            with contextlib.suppress(OSError):
                if not os.fstat(descriptor).st_size:
                    os.unlink(self._path)
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough: a fork may have copied the descriptor.
        self._is_locked = False
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _checksum(counts: object) -> int:
    return zlib.crc32(json.dumps(counts).encode())
