"""Files on disk, S3, GCS, HDFS and HTTP, through one set of blocking functions. `aiofs` has the same to await.

A name is taken literally everywhere but in `glob`. Each call, and each open file, has its own connections, and leaves
no thread or socket behind. Every function takes the same `storage_options` as the readers.
"""

from collections.abc import Mapping
from typing import IO, Any

from aiorecords.storage.background import BackgroundStorage, run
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
    r"""Open a file in mode "r", "rb", "w" or "wb". There is no append mode.

    `encoding`, `errors` and `newline` are those of the built-in `open`, except that the default encoding is UTF-8.

    Reading streams one version of the file, can seek, and prefetches up to 32 MiB. Writing streams too, and the file
    appears when it is closed. After an exception in the `with` block, or a call of `abort()`, nothing appears.

    >>> with ar.fs.open("run/log.txt", "w") as file:
    ...     print("step 1", file=file)
    >>> with ar.fs.open("run/log.txt") as file:
    ...     file.read()
    'step 1\n'
    """
    return Opener(url, mode, encoding, errors, newline, storage_options).open(BackgroundStorage(storage_options))


def read_bytes(url: PathLike, *, storage_options: _Options = None) -> bytes:
    """Read a whole file, at one version. A large remote file is downloaded as parallel ranges.

    >>> ar.fs.write_bytes("vocab.txt", b"a b c")
    >>> ar.fs.read_bytes("vocab.txt")
    b'a b c'
    """
    return run(storage_options, lambda storage: storage.read_bytes(url))


def write_bytes(url: PathLike, data: Buffer, *, storage_options: _Options = None) -> None:
    """Write `data`, which is bytes or any other buffer, as a file: whole or not at all. Parent folders are created.

    >>> ar.fs.write_bytes("run/counts.bin", np.arange(3, dtype=np.uint8))
    >>> list(ar.fs.read_bytes("run/counts.bin"))
    [0, 1, 2]
    """
    run(storage_options, lambda storage: storage.write_bytes(url, data))


def exists(url: PathLike, *, storage_options: _Options = None) -> bool:
    """Whether there is such a file or folder. Refused access raises, since it leaves the answer unknown.

    >>> ar.fs.write_bytes("data/a", b"")
    >>> ar.fs.exists("data"), ar.fs.exists("data/a"), ar.fs.exists("data/b")
    (True, True, False)
    """
    return run(storage_options, lambda storage: storage.exists(url))


def stat(url: PathLike, *, storage_options: _Options = None) -> FileInfo:
    """Return the `FileInfo` of a file or folder, or raise `NotFoundError`.

    >>> ar.fs.write_bytes("data/a", b"12345")
    >>> ar.fs.stat("data/a").size, ar.fs.stat("data").is_dir
    (5, True)
    """
    return run(storage_options, lambda storage: storage.stat(url))


def listdir(url: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The names of the files and folders in a folder, sorted.

    >>> ar.fs.write_bytes("data/train/a", b"")
    >>> ar.fs.write_bytes("data/README", b"")
    >>> ar.fs.listdir("data")
    ['README', 'train']
    """
    return run(storage_options, lambda storage: storage.names(url))


def glob(pattern: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The URLs or absolute paths of the files and folders that match, sorted. `**` spans folders.

    >>> for name in ("data/a.csv", "data/b.txt", "data/old/c.csv"):
    ...     ar.fs.write_bytes(name, b"")
    >>> ar.fs.glob("data/**/*.csv")
    ['/.../data/a.csv', '/.../data/old/c.csv']
    """
    return [info.url for info in run(storage_options, lambda storage: storage.glob(pattern))]


def copy(source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None) -> None:
    """Copy a file or folder to the name `target`, within a store or between two. Each file appears whole or not at all.

    An existing folder is never merged into: that raises `AlreadyExistsError`, as does an existing file with
    `overwrite=False`.

    >>> ar.fs.write_bytes("run/weights", b"1")
    >>> ar.fs.copy("run", "backup")
    >>> ar.fs.listdir("backup")
    ['weights']
    """
    run(storage_options, lambda storage: storage.copy(source, target, overwrite=overwrite))


def rename(source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None) -> None:
    """Move a file or folder: atomically on one disk and in one HDFS, elsewhere by copying and then removing.

    `target` and `overwrite` are as in `copy`.

    >>> ar.fs.write_bytes("run/draft", b"1")
    >>> ar.fs.rename("run/draft", "run/final")
    >>> ar.fs.listdir("run")
    ['final']
    """
    run(storage_options, lambda storage: storage.rename(source, target, overwrite=overwrite))


def remove(url: PathLike, *, recursive: bool = False, storage_options: _Options = None) -> None:
    """Remove a file or an empty folder, or with `recursive` a folder and all below it.

    >>> ar.fs.write_bytes("run/weights", b"1")
    >>> ar.fs.remove("run", recursive=True)
    >>> ar.fs.exists("run")
    False
    """
    run(storage_options, lambda storage: storage.remove(url, recursive=recursive))


def makedirs(url: PathLike, *, storage_options: _Options = None) -> None:
    """Make a folder and its parents, unless it exists. On S3 and GCS this writes an empty marker object.

    >>> ar.fs.makedirs("run/checkpoints")
    >>> ar.fs.listdir("run")
    ['checkpoints']
    """
    run(storage_options, lambda storage: storage.makedirs(url))
