"""Async files: the blocking file objects, wrapped by aiofiles and run on one thread so that calls keep their order.

`aiofiles.threadpool.wrap` is not in that module's `__all__`. Tested with aiofiles 24.1 and 25.1.
"""

import asyncio
import inspect
import weakref
from collections.abc import Generator
from functools import partial
from typing import IO, Any, Self

from aiorecords.errors import StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.background import BackgroundStorage
from aiorecords.storage.files.blocking import Opener
from aiorecords.storage.names.paths import redact


class AsyncFile:
    """The file that `aiofs.open` returns. Use it with `async with`, or await it and later await `close`.

    It has the methods of an aiofiles file: `read`, `readline`, `readlines`, `readinto`, `seek`, `tell`, `write` and
    `writelines` are awaited, and `async for` gives lines. After a cancelled call the file can only be closed,
    and is not published.
    """

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._file: IO[Any] | None = None
        self._awaitable: Any = None
        self._is_running = self._was_cancelled = False
        self._pool = ThreadPool(1, "file")
        weakref.finalize(self, self._pool.shutdown, wait=False)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._file is None:
            self._background = BackgroundStorage(self._opener.options)
            self._is_running = True
            try:
                await self._pool.call(self._open, asyncio.get_running_loop())
            except BaseException:
                await self.abort()
                raise
        return self

    def _open(self, loop: asyncio.AbstractEventLoop) -> None:
        from aiofiles import threadpool

        self._file = self._opener.open(self._background)
        self._awaitable = getattr(threadpool, "wrap")(self._file, loop=loop, executor=self._pool)  # noqa: B009

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await (self.close() if kind is None else self.abort())

    async def close(self) -> None:
        """Close, and publish a file that was written."""
        try:
            if self._file is not None and self._is_running:
                if self._opener.is_writing:
                    self._check_not_cancelled()
                await self._pool.call(self._file.close)
        finally:
            await self.abort()

    aclose = close

    async def abort(self) -> None:
        """Close without publishing."""
        if self._is_running:
            self._is_running = False
            self._background.stop()  # Frees the thread if it is waiting on the store.
            released = self._pool.call(self._release)
            self._pool.shutdown(wait=False)
            await asyncio.shield(released)
            self._pool.shutdown()

    def _release(self) -> None:
        if self._file is not None:
            getattr(self._file, "abort", self._file.close)()
        self._background.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._awaitable is None:
            raise AttributeError(f"{name!r} needs an open file: use `async with ar.aiofs.open(...)`, or await it.")
        if name not in ("closed", "name", "mode") and self._awaitable.closed:
            raise ValueError("I/O operation on closed file.")
        found = getattr(self._awaitable, name)
        return partial(self._call, found) if inspect.iscoroutinefunction(found) else found

    async def _call(self, method: Any, *args: Any, **options: Any) -> Any:
        self._check_not_cancelled()
        try:
            return await method(*args, **options)
        except asyncio.CancelledError:
            self._was_cancelled = True  # Its thread may or may not have moved the bytes.
            raise

    def _check_not_cancelled(self) -> None:
        if self._was_cancelled:
            raise StorageError(
                f"{redact(self._opener.url)}: a call was cancelled, so bytes may be missing. Open it again."
            )
