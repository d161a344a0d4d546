"""Record counts that took a full read of the files to learn, remembered on disk for every process of this user.

An entry is one small JSON file, named for the format and the versions of the files. It is only ever an aid: one that
is missing, corrupt or unwritable means counting again.
"""

import contextlib
import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from aiorecords.storage.source import FileInfo

VERSION = 1
SUBFOLDER = "counts"


def counts_path(cache_dir: str | None, reading: str, files: Sequence[FileInfo]) -> Path | None:
    """None where a store gives no versions, since a changed file could then pass for the same."""
    if not all(info.tells_changes for info in files):
        return None
    key = json.dumps([reading, [(info.name, info.size, info.version) for info in files]])
    folder = cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aiorecords")
    return Path(folder, SUBFOLDER, f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json")


def load_counts(path: Path) -> list[int] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        entry = json.loads(path.read_bytes())
        if entry["aiorecords_counts"] == VERSION and entry["checksum"] == _checksum(entry["counts"]):
            return [int(count) for count in entry["counts"]]
    return None


def save_counts(path: Path, counts: list[int]) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as file:
            json.dump({"aiorecords_counts": VERSION, "counts": counts, "checksum": _checksum(counts)}, file)
        os.replace(file.name, path)


def _checksum(counts: object) -> int:
    return zlib.crc32(json.dumps(counts).encode())
