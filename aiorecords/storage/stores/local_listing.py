"""The metadata of local files, one at a time or a page at a time."""

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import PurePath
from typing import Self

import numpy as np

from aiorecords._native import core
from aiorecords.errors import StorageError
from aiorecords.storage.file_table import FilePage, FileTable, PackedTexts, in_pages
from aiorecords.storage.names.paths import printable
from aiorecords.storage.source import FileInfo
from aiorecords.storage.store import folder_error, folder_info, translate_os_errors
from aiorecords.values.composite import Indices


def version_of(size: int, modified_ns: int) -> str:
    # No inode or device: they differ between hosts that mount the same files.
    return f"{size}-{modified_ns}"


def describe(path: str, status: os.stat_result) -> FileInfo:
    if stat.S_ISDIR(status.st_mode):
        return folder_info(path, status.st_mtime)
    version = version_of(status.st_size, status.st_mtime_ns)
    return FileInfo(path, printable(path), status.st_size, version, status.st_mtime)


def require_file(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise folder_error(printable(path))
    if not stat.S_ISREG(status.st_mode):
        raise StorageError(f"{printable(path)} is a pipe, socket or device. Only regular files can be used.")


def stat_path(path: str) -> FileInfo:
    with translate_os_errors(path):
        status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        require_file(path, status)
    return describe(path, status)


class LocalPage(FilePage):
    def __init__(self, urls: PackedTexts, status: Indices) -> None:
        self.urls = self.names = urls
        self._status = status
        self.sizes = status[:, 0]

    @classmethod
    def of(cls, names: Sequence[str], folder: str = "") -> Self | None:
        """None unless all are regular files with printable names."""
        if not (folder + "".join(names)).isprintable():
            return None
        status = np.empty((len(names), 2), np.int64)
        core.stat_files(os.fsencode(folder + f"\0{folder}".join(names)), status)
        return cls(PackedTexts(names, folder), status) if min(status[:, 0].tolist()) >= 0 else None

    def info(self, row: int) -> FileInfo:
        url, (size, time_ns) = self.urls[row], self._status[row].tolist()
        return FileInfo(url, url, size, version_of(size, time_ns), time_ns // 10**9 + 1e-9 * (time_ns % 10**9))

    def versions(self) -> list[str | None]:
        return list(map(version_of, self.sizes.tolist(), self._status[:, 1].tolist()))

    def take(self, rows: list[int]) -> FilePage:
        return LocalPage(PackedTexts([self.urls[row] for row in rows]), self._status[rows])


def name_pages(folder: str, prefix: str) -> list[list[str]]:
    """The names in `folder` that start with `prefix`, sorted."""
    with translate_os_errors(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return list(in_pages(sorted(name for name in os.listdir(folder) if name.startswith(prefix))))
    return []


def stat_children(folder: str, names: list[str]) -> FileTable:
    if page := LocalPage.of(names, folder):
        return FileTable([page])
    found = []
    for path in (folder + name for name in names):
        try:
            status = os.stat(path)
        except OSError:
            # A broken link may stand for a shard. Listed, it fails when read instead of going missing.
            if os.path.lexists(path):
                found.append(FileInfo(path, printable(path)))
            continue
        if stat.S_ISREG(status.st_mode) or (stat.S_ISDIR(status.st_mode) and not _is_loop(path, status)):
            found.append(describe(path, status))
    return FileTable.of(found)


def _is_loop(path: str, status: os.stat_result) -> bool:
    return os.path.islink(path) and any(os.path.samestat(status, os.stat(up)) for up in PurePath(path).parents)
