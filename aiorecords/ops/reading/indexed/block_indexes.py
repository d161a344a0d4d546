"""Reading the indexes that files hold in themselves."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

from aiorecords.engine import Scope
from aiorecords.formats.indexed import BlockIndex, IndexedFormat, StoredFile
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.counts import RecordCount, reading_of
from aiorecords.ops.reading.file_download import MAX_OPEN_FILES
from aiorecords.ops.reading.indexed.stored_files import FetchedFile, waiting_pool
from aiorecords.ops.reading.indexes import Indexes
from aiorecords.ops.sharding.files import FileSlice
from aiorecords.storage.cache.source import is_remote
from aiorecords.storage.source import FileInfo

T = TypeVar("T")


class BlockIndexes(Indexes):
    def __init__(self, scope: Scope, access: Access, form: IndexedFormat) -> None:
        self.reading = reading_of(form)
        self._scope = scope
        self._access = access
        self._format = form
        self._descriptors = scope.root.memoize(BlockIndexes, lambda _: asyncio.Semaphore(MAX_OPEN_FILES))
        """Every reader of a mix looks at dozens of files ahead."""

    async def has_index(self, info: FileInfo) -> bool:
        return True

    async def count(self, info: FileInfo) -> RecordCount:
        return RecordCount((await self._read(info, self._format.count))[0])

    async def located(self, file: FileSlice, count: RecordCount) -> FileSlice:
        return file

    async def load(self, info: FileInfo) -> tuple[BlockIndex, FileInfo]:
        """The index, and the version of the file that it is for."""
        return await self._read(info, self._format.index)

    async def _read(self, info: FileInfo, parse: Callable[[StoredFile], T]) -> tuple[T, FileInfo]:
        own = self._scope.child(self._scope.metrics)
        try:
            async with contextlib.nullcontext() if is_remote(info.url) else self._descriptors:
                file = await FetchedFile.open(own, self._access, info, self._format.tail_bytes)
            return await waiting_pool(own).call(parse, file), file.info
        finally:
            own.close_soon()
