"""Files on disk, S3, GCS, HDFS and HTTP, through one set of blocking functions. `aiofs` has the same to await.

A name is taken literally everywhere but in `glob`. Each call, and each open file, has its own connections, and leaves
no thread or socket behind.
"""

from collections.abc import Mapping
from typing import IO, Any

from aiorecords.storage.background import Background, run
from aiorecords.storage.files.blocking import Opener
from aiorecords.storage.names.paths import PathLike
from aiorecords.storage.source import FileInfo
from aiorecords.storage.upload import Buffer

__all__ = [
    "FileInfo",
    "copy",
    "exists",
    "glob",
    "listdir",
    "makedirs",
    "open",
    "read_bytes",
    "remove",
    "rename",
    "stat",
    "write_bytes",
]

_Options = Mapping[str, Any] | None


def open(
    url: PathLike,
    mode: str = "r",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    storage_options: _Options = None,
) -> IO[Any]:
    """Open a file in mode "r", "rb", "w" or "wb". Text is UTF-8 unless `encoding` says otherwise.

    Reading streams one version of the file, and can seek. Writing streams too, and the file appears when it is
    closed. After an exception in the `with` block, or a call of `abort()`, nothing appears.
    """
    return Opener(url, mode, encoding, errors, newline, storage_options).open(Background(storage_options))


def read_bytes(url: PathLike, *, storage_options: _Options = None) -> bytes:
    """The whole file, at one version."""
    return run(storage_options, lambda storage: storage.read_bytes(url))


def write_bytes(url: PathLike, data: Buffer, *, storage_options: _Options = None) -> None:
    """Write a file, whole or not at all, making any folders above it."""
    run(storage_options, lambda storage: storage.write_bytes(url, data))


def exists(url: PathLike, *, storage_options: _Options = None) -> bool:
    """Whether there is such a file or folder. Refused access raises, since it leaves the answer unknown."""
    return run(storage_options, lambda storage: storage.exists(url))


def stat(url: PathLike, *, storage_options: _Options = None) -> FileInfo:
    """The `size`, `modified` time, `version` and `is_dir` of a file or folder."""
    return run(storage_options, lambda storage: storage.stat(url))


def listdir(url: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The names of the files and folders in a folder, sorted."""
    return run(storage_options, lambda storage: storage.names(url))


def glob(pattern: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The URLs or absolute paths of the files and folders that match, sorted. `**` spans folders."""
    return [info.url for info in run(storage_options, lambda storage: storage.glob(pattern))]


def copy(source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None) -> None:
    """Copy a file or folder to the name `target`, in any store. Each file appears whole or not at all."""
    run(storage_options, lambda storage: storage.copy(source, target, overwrite=overwrite))


def rename(source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None) -> None:
    """Move a file or folder: in one step on disk and in HDFS, elsewhere by copying and then removing."""
    run(storage_options, lambda storage: storage.rename(source, target, overwrite=overwrite))


def remove(url: PathLike, *, recursive: bool = False, storage_options: _Options = None) -> None:
    """Remove a file or an empty folder, or with `recursive` a folder and all below it."""
    run(storage_options, lambda storage: storage.remove(url, recursive=recursive))


def makedirs(url: PathLike, *, storage_options: _Options = None) -> None:
    """Make a folder and those above it, unless it exists."""
    run(storage_options, lambda storage: storage.makedirs(url))
