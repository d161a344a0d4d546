"""Any other protocol that an installed fsspec package serves, through its blocking interface on threads.

It calls `_strip_protocol` and `_parent`, which fsspec has its implementations override. Tested with fsspec 2025.2 and
2026.9.
"""

import asyncio
import contextlib
import math
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from aiorecords.errors import Error, NotFoundError, StorageError
from aiorecords.storage.names.paths import printable, redact, split_url
from aiorecords.storage.network.retry import TransientError, Watchdog
from aiorecords.storage.network.transport import Transport
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.store import Store, changed_error, folder_info, translate
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.tasks import in_thread
from aiorecords.storage.upload import Upload, temporary_name

T = TypeVar("T")

_TIME_KEYS = ("mtime", "last_modified", "LastModified", "modified", "updated", "modify", "created")
_VERSION_KEYS = ("etag", "ETag", "generation", "blob_id", "sha", "CRC", *_TIME_KEYS)


def _info(url: str, entry: Mapping[str, Any]) -> FileInfo:
    time = next((entry[key] for key in _TIME_KEYS if entry.get(key)), None)
    time = time.timestamp() if isinstance(time, datetime) else time
    modified = float(time) if isinstance(time, int | float) else None
    if entry.get("type") in ("directory", "dir"):
        return folder_info(url, modified)
    size = None if entry.get("size") is None else int(entry["size"])
    tag = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")
    tag = tag.timestamp() if isinstance(tag, datetime) else tag
    return FileInfo(url, redact(url), size, f"{size}-{tag}", modified)


class FsspecStore(Store):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        self.transport = transport
        self._options = options
        self._systems: dict[str, Any] = {}
        self._responsive_hosts: set[str] = set()
        self._lock = threading.Lock()
        self.shortest_read = math.inf
        # Few blocking implementations are thread-safe, so calls are serialized unless the file system is async.
        self._gate: contextlib.AbstractAsyncContextManager[Any] = asyncio.Lock()
        self._concurrent_gate = asyncio.Semaphore(8)

    def _invoke(self, url: str, fn: Callable[[Any, str], T]) -> T:
        """Call `fn` with the file system of the URL's host. Its errors may quote secrets, so none is chained."""
        import fsspec

        host = split_url(url)[1]
        try:
            with self._lock:
                if host not in self._systems:
                    self._systems[host] = fsspec.url_to_fs(url, skip_instance_cache=True, **self._options)[0]
                system = self._systems[host]
            if system.async_impl:
                self._gate = self._concurrent_gate
            system.invalidate_cache()
            result = fn(system, system._strip_protocol(url))
            self._responsive_hosts.add(host)
            return result
        except Error:
            raise
        except (FileNotFoundError, NotADirectoryError, PermissionError, FileExistsError) as error:
            failure: Exception = translate(error, redact(url))
        except Exception as error:
            password = host.rpartition("@")[0].partition(":")[2]
            text = re.sub(r"\?\S+", "", scrub(str(error), [password, *self._options.values()]))
            cause = f"{type(error).__name__}: {printable(text[:300]).rstrip('.')}"
            failure = StorageError(f"{redact(url)}: {cause}.")
            if isinstance(error, ConnectionError | TimeoutError | EOFError):
                self._systems.pop(host, None)
                failure = TransientError(cause, budget_seconds=None if host in self._responsive_hosts else 5.0)
        raise failure

    async def query(self, url: str, fn: Callable[[Any, str], T]) -> T:
        """Call `fn(system, path)` with retries. It must have no side effects, as it may be repeated or abandoned."""

        async def attempt(watchdog: Watchdog) -> T:
            return await self.transport.pool.call(self._invoke, url, fn)

        async with self._gate:
            return await self.transport.retrier.run(redact(url), attempt)

    async def mutate(self, url: str, fn: Callable[[Any, str], T]) -> T:
        """Call `fn(system, path)` once, without retries."""
        try:
            async with self._gate:
                return await in_thread(self.transport.pool, self._invoke, url, fn)
        except TransientError as error:
            raise StorageError(f"{redact(url)}: {error}.") from None

    async def stat(self, url: str) -> FileInfo:
        return _info(url, await self.query(url, lambda system, path: system.info(path)))

    def open(self, info: FileInfo) -> Source:
        return FsspecSource(info, self)

    async def children(self, folder: str, prefix: str = "") -> Sequence[FileInfo]:
        def ls(system: Any, path: str) -> list[Any]:
            return [entry for entry in system.ls(path, detail=True) if entry["name"].strip("/") != path.strip("/")]

        try:
            named = [(entry["name"].rstrip("/").rpartition("/")[2], entry) for entry in await self.query(folder, ls)]
        except NotFoundError:
            return []
        return [_info(folder + name, entry) for name, entry in named if name.startswith(prefix)]

    async def create(self, url: str) -> Upload:
        await self.check_not_folder(url)
        upload = FsspecUpload(url, self)
        await upload.start()
        return upload

    async def remove_file(self, url: str) -> None:
        await self.mutate(url, lambda system, path: system.rm_file(path))

    async def remove_tree(self, folder: str) -> None:
        # Not rm(recursive=True), which would read the name as a glob.
        for child in await self.children(folder):
            await (self.remove_tree(child.url + "/") if child.is_dir else self.remove_file(child.url))
        await self.remove_folder(folder)

    async def remove_folder(self, folder: str) -> None:
        with contextlib.suppress(NotFoundError):
            await self.mutate(folder, lambda system, path: system.rmdir(path))

    async def makedirs(self, folder: str) -> None:
        await self.mutate(folder, lambda system, path: system.makedirs(path, exist_ok=True))


class FsspecSource(Source):
    def __init__(self, info: FileInfo, store: FsspecStore) -> None:
        self.info = info
        self._store = store

    async def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.info.size is None or self.info.version is None:
            await self._check_version()
        stop = offset + len(buffer) if self.info.size is None else min(offset + len(buffer), self.info.size)
        if stop <= offset:
            return 0
        link, started = self._store.transport.link, time.monotonic()
        try:
            with link.receiving():
                data = await self._store.query(
                    self.info.url, lambda system, path: system.cat_file(path, start=offset, end=stop)
                )
                self._store.transport.counters.bytes_downloaded += len(data)
        except NotFoundError:
            raise changed_error(self.info, "it was removed") from None
        # The first byte cannot be seen, and any but the shortest read would take a slow link for a far one.
        self._store.shortest_read = min(self._store.shortest_read, time.monotonic() - started)
        link.note_latency(self._store.shortest_read)
        await self._check_version()
        if len(data) > stop - offset or (len(data) < stop - offset and self.info.size is not None):
            raise StorageError(f"{self.info.name}: asked for {stop - offset} bytes, its store gave {len(data)}.")
        buffer[: len(data)] = data
        return len(data)

    async def _check_version(self) -> None:
        now = await self._store.restat(self.info)
        if self.info.version not in (None, now.version):
            raise changed_error(self.info, "its size or modification time is different")
        self.info = now

    async def aclose(self) -> None:
        pass


class FsspecUpload(Upload):
    """Writes under a hidden name and then moves it, which is as atomic as the protocol's own move."""

    def __init__(self, url: str, store: FsspecStore) -> None:
        super().__init__(redact(url))
        self._url = url
        self._temporary = f"{url.rpartition('/')[0]}/{temporary_name()}"
        self._store = store
        self._file: Any = None

    async def start(self) -> None:
        def begin(system: Any, path: str) -> None:
            system.makedirs(system._parent(path), exist_ok=True)
            self._file = system.open(path, "wb")

        await self._or_abort(self._store.mutate, self._temporary, begin)

    async def _write(self, view: memoryview) -> None:
        await self._store.mutate(self._url, lambda system, path: self._file.write(view))

    async def _commit(self) -> None:
        def publish(system: Any, path: str) -> None:
            from fsspec import AbstractFileSystem

            self._file.close()
            temporary = system._strip_protocol(self._temporary)
            if type(system).mv is AbstractFileSystem.mv:  # It would take these two steps, but read the name as a glob.
                system.cp_file(temporary, path)
                system.rm_file(temporary)
            else:
                system.mv(temporary, path)

        await self._store.mutate(self._url, publish)

    async def _abort(self) -> None:
        if self._file is not None:
            with contextlib.suppress(StorageError):
                await self._store.mutate(self._url, lambda system, path: self._file.close())
            with contextlib.suppress(NotFoundError):
                await self._store.remove_file(self._temporary)
