"""Local files. Every system call runs on a thread, since a mounted file system can stall like any network."""

import contextlib
import errno
import io
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from aiorecords.errors import AlreadyExistsError, ArgumentError, Error, StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.file_table import FileTable
from aiorecords.storage.names.paths import printable
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.store import Store, changed_error, translate, translate_os_errors
from aiorecords.storage.stores.local_listing import (
    describe,
    name_pages,
    require_file,
    stat_children,
    stat_path,
    version_of,
)
from aiorecords.storage.tasks import in_thread, map_ordered
from aiorecords.storage.upload import Upload, temporary_name

T = TypeVar("T")

WRITE_BEHIND_BYTES = 4 << 20
STAT_THREADS = 4


def _makedirs(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise AlreadyExistsError(f"{printable(folder)} cannot be a folder: a file is in the way.") from None


def _rename(source: str, target: str) -> bool:
    _makedirs(os.path.dirname(target))
    with contextlib.suppress(FileNotFoundError):
        require_file(target, os.stat(target))
        if os.path.islink(source) and not os.path.islink(target) and os.path.samefile(source, target):
            raise ArgumentError(f"{printable(source)} is a link to {printable(target)} and cannot move onto itself.")
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _remove_folder(folder: str, remove: Callable[[str], None]) -> None:
    path = folder.rstrip("/")
    (os.unlink if os.path.islink(path) else remove)(path)


async def _run(pool: ThreadPool, path: str, fn: Callable[..., T], *args: Any) -> T:
    """Call `fn` on a thread, and report an `OSError` as a failure on `path`."""
    with translate_os_errors(path):
        return await in_thread(pool, fn, *args)


class LocalStore(Store):
    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool

    async def stat(self, url: str) -> FileInfo:
        return await in_thread(self._pool, stat_path, url)

    def open(self, info: FileInfo) -> Source:
        return LocalSource(info, self._pool)

    async def children(self, folder: str, prefix: str = "") -> FileTable:
        async def described(names: list[str]) -> FileTable:
            return await _run(self._pool, folder, stat_children, folder, names)

        pages = await in_thread(self._pool, name_pages, folder, prefix)
        return FileTable.of(*await map_ordered(described, pages, limit=STAT_THREADS))

    async def create(self, url: str) -> Upload:
        upload = LocalUpload(url, self._pool)
        await upload.start()
        return upload

    async def remove_file(self, url: str) -> None:
        await _run(self._pool, url, os.unlink, url)

    async def remove_folder(self, folder: str) -> None:
        await _run(self._pool, folder, _remove_folder, folder, os.rmdir)

    async def remove_tree(self, folder: str) -> None:
        await _run(self._pool, folder, _remove_folder, folder, shutil.rmtree)

    async def makedirs(self, folder: str) -> None:
        await _run(self._pool, folder, _makedirs, folder)

    async def try_rename(self, source: FileInfo, target: str) -> bool:
        return await _run(self._pool, target, _rename, source.url.rstrip("/"), target)


def _fill(descriptor: int, offset: int, buffer: memoryview) -> int | None:
    """Fill `buffer` from `offset` and return its length, or None if the file ends first."""
    filled = 0
    while filled < len(buffer) and (count := os.preadv(descriptor, [buffer[filled:]], offset + filled)):
        filled += count
    return filled if filled == len(buffer) else None


class LocalSource(Source):
    """Reads at an offset, so that several threads can share the descriptor. The last to finish closes it."""

    is_local = True

    def __init__(self, info: FileInfo, pool: ThreadPool) -> None:
        self.info = info
        self._pool = pool
        self._open_lock = threading.Lock()
        self._readers_lock = threading.Lock()
        self._file: io.FileIO | None = None
        self._inode: int | None = None
        self._readers = 0
        self._is_closed = False

    async def read_into(self, offset: int, buffer: memoryview) -> int:
        return await self._pool.call(self._read, offset, buffer)

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._release(0)

    def rest(self) -> None:
        with self._readers_lock:
            if not self._readers and self._file is not None:
                self._file.close()
                self._file = None

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def _release(self, readers: int) -> None:
        with self._readers_lock:
            self._readers -= readers
            if self._is_closed and not self._readers and self._file is not None:
                self._file.close()

    def read_ranges(self, ranges: Iterable[tuple[int, int, int]], buffer: memoryview) -> None:
        """For each `(offset, start, stop)` within the file, fill `buffer[start:stop]`. It blocks."""

        def fill(descriptor: int) -> int | None:
            for offset, start, stop in ranges:
                view = buffer[start:stop]
                count = os.preadv(descriptor, [view], offset)
                if count < len(view) and _fill(descriptor, offset + count, view[count:]) is None:
                    return None
            return 0

        self.read_pinned(fill)

    def _read(self, offset: int, buffer: memoryview) -> int:
        return self.read_pinned(lambda file: _fill(file, offset, buffer[: max(0, (self.info.size or 0) - offset)]))

    def read_pinned(self, fill: Callable[[int], T | None]) -> T:
        """Return `fill(descriptor)` after checking that the file is unchanged. `fill` returns None on a short read."""
        with self._readers_lock:
            if self._is_closed:
                raise StorageError(f"{self.info.name} was read after it was closed.")
            self._readers += 1
        try:
            filled = fill(self._open())
            # By name, so that one call notices a file that was replaced as well as one that was written to.
            self._check_version(os.stat(self.info.url))
            if filled is None:
                raise changed_error(self.info, "it has become shorter")
            return filled
        except Error:
            raise
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE) and self.info.version is not None:
                raise changed_error(self.info, "it was removed") from None
            raise translate(error, self.info.name) from None
        finally:
            self._release(1)

    def _open(self) -> int:
        with self._open_lock:
            if self._file is None:
                # Without O_NONBLOCK, opening a pipe would wait for its writer.
                file = io.FileIO(self.info.url, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
                try:
                    status = os.fstat(file.fileno())
                    require_file(self.info.url, status)
                    self._check_version(status)
                except BaseException:
                    file.close()
                    raise
                self.info = describe(self.info.url, status)
                self._file, self._inode = file, status.st_ino
            return self._file.fileno()

    def _check_version(self, status: os.stat_result) -> None:
        if self.info.version not in (None, version_of(status.st_size, status.st_mtime_ns)):
            raise changed_error(self.info, "its size or modification time is different")
        if self._inode not in (None, status.st_ino):
            raise changed_error(self.info, "another file took its name")


class LocalUpload(Upload):
    """Writes beside the target under a hidden name, and renames once the bytes are on disk."""

    def __init__(self, path: str, pool: ThreadPool) -> None:
        super().__init__(printable(path))
        self._path = path
        self._pool = pool
        self._file: io.BufferedWriter | None = None
        self._flushed_bytes = 0

    async def start(self) -> None:
        with translate_os_errors(self._path):
            await self._or_abort(in_thread, self._pool, self._open)

    def _open(self) -> None:
        self._target = os.path.realpath(self._path)  # Through a link, as open() would write.
        mode = None
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self._target)
            require_file(self._path, status)
            mode = status.st_mode & 0o777
        folder = os.path.dirname(self._target)
        _makedirs(folder)
        self._temporary = os.path.join(folder, temporary_name())
        self._file = open(self._temporary, "xb")  # noqa: SIM115
        if mode is not None:
            with contextlib.suppress(OSError):  # Some mounts have no modes.
                os.fchmod(self._file.fileno(), mode)

    async def _write(self, view: memoryview) -> None:
        await _run(self._pool, self._path, self._append, view)

    def _append(self, view: memoryview) -> None:
        """Send bytes on to the disk as they come, so that the last `fsync` is brief and the page cache is spared."""
        assert self._file is not None
        self._file.write(view)
        size = self.size + len(view)
        if size - self._flushed_bytes >= WRITE_BEHIND_BYTES and hasattr(os, "posix_fadvise"):
            # This starts writing the dirty pages, and frees for reuse those that have been written since last time.
            start, self._flushed_bytes = max(0, self._flushed_bytes - 3 * WRITE_BEHIND_BYTES), size
            with contextlib.suppress(OSError):
                os.posix_fadvise(self._file.fileno(), start, size - start, os.POSIX_FADV_DONTNEED)

    async def _commit(self) -> None:
        await _run(self._pool, self._path, self._publish)

    def _publish(self) -> None:
        assert self._file is not None
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        os.replace(self._temporary, self._target)

    async def _abort(self) -> None:
        await in_thread(self._pool, self._discard)

    def _discard(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # Closing flushes, which fails again on a full disk.
                self._file.close()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._temporary)
