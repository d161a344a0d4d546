"""The functions of `fs`, for asyncio. The work runs on other threads, so the caller's event loop is never blocked."""

from collections.abc import Mapping
from typing import Any

from aiorecords.storage.background import arun
from aiorecords.storage.files.awaitable import AsyncFile
from aiorecords.storage.files.blocking import Opener
from aiorecords.storage.names.paths import PathLike
from aiorecords.storage.source import FileInfo
from aiorecords.storage.upload import Buffer

__all__ = [
    "AsyncFile",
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
) -> AsyncFile:
    r"""Open a file as `fs.open` does, for `async with` or `await`.

    >>> import asyncio
    >>> async def main():
    ...     async with ar.aiofs.open("log.txt", "w") as file:
    ...         await file.write("one\ntwo\n")
    ...     async with ar.aiofs.open("log.txt") as file:
    ...         return [line.strip() async for line in file]
    >>> asyncio.run(main())
    ['one', 'two']
    """
    return AsyncFile(Opener(url, mode, encoding, errors, newline, storage_options))


async def read_bytes(url: PathLike, *, storage_options: _Options = None) -> bytes:
    """Read a whole file, at one version.

    >>> import asyncio
    >>> ar.fs.write_bytes("vocab.txt", b"a b c")
    >>> asyncio.run(ar.aiofs.read_bytes("vocab.txt"))
    b'a b c'
    """
    return await arun(storage_options, lambda storage: storage.read_bytes(url))


async def write_bytes(url: PathLike, data: Buffer, *, storage_options: _Options = None) -> None:
    """Write a file, whole or not at all. Parent folders are created.

    >>> import asyncio
    >>> async def main():
    ...     await asyncio.gather(ar.aiofs.write_bytes("run/a", b"1"), ar.aiofs.write_bytes("run/b", b"2"))
    ...     return await ar.aiofs.listdir("run")
    >>> asyncio.run(main())
    ['a', 'b']
    """
    await arun(storage_options, lambda storage: storage.write_bytes(url, data))


async def exists(url: PathLike, *, storage_options: _Options = None) -> bool:
    """Whether there is such a file or folder. Refused access raises, since it leaves the answer unknown."""
    return await arun(storage_options, lambda storage: storage.exists(url))


async def stat(url: PathLike, *, storage_options: _Options = None) -> FileInfo:
    """Return the `FileInfo` of a file or folder, or raise `NotFoundError`."""
    return await arun(storage_options, lambda storage: storage.stat(url))


async def listdir(url: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The names of the files and folders in a folder, sorted."""
    return await arun(storage_options, lambda storage: storage.names(url))


async def glob(pattern: PathLike, *, storage_options: _Options = None) -> list[str]:
    """The URLs or absolute paths of the files and folders that match, sorted. `**` spans folders.

    >>> import asyncio
    >>> ar.fs.write_bytes("data/a.csv", b"")
    >>> asyncio.run(ar.aiofs.glob("data/*.csv"))
    ['/.../data/a.csv']
    """
    return [info.url for info in await arun(storage_options, lambda storage: storage.glob(pattern))]


async def copy(source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None) -> None:
    """Copy a file or folder to the name `target`, in any store. Each file appears whole or not at all.

    >>> import asyncio
    >>> ar.fs.write_bytes("weights", b"1")
    >>> asyncio.run(ar.aiofs.copy("weights", "backup/weights"))
    >>> ar.fs.listdir("backup")
    ['weights']
    """
    await arun(storage_options, lambda storage: storage.copy(source, target, overwrite=overwrite))


async def rename(
    source: PathLike, target: PathLike, *, overwrite: bool = True, storage_options: _Options = None
) -> None:
    """Move a file or folder: atomically on one disk and in one HDFS, elsewhere by copying and then removing."""
    await arun(storage_options, lambda storage: storage.rename(source, target, overwrite=overwrite))


async def remove(url: PathLike, *, recursive: bool = False, storage_options: _Options = None) -> None:
    """Remove a file or an empty folder, or with `recursive` a folder and all below it."""
    await arun(storage_options, lambda storage: storage.remove(url, recursive=recursive))


async def makedirs(url: PathLike, *, storage_options: _Options = None) -> None:
    """Make a folder and its parents, unless it exists."""
    await arun(storage_options, lambda storage: storage.makedirs(url))
