"""Which of a reader's files are on this machine to be read in sections: local ones, and those in `cache_dir`."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TypeAlias

from aiorecords.engine import Scope
from aiorecords.errors import Error
from aiorecords.ops.reading.access import Access
from aiorecords.ops.sharding.files import FileSlice
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.cache.source import CachedSource, is_remote
from aiorecords.storage.stores.local import LocalSource
from aiorecords.storage.tasks import map_ordered

SectionSource: TypeAlias = LocalSource | CachedSource

FILES_AHEAD = 64


class SectionSources:
    def __init__(self, scope: Scope, access: Access, files: Sequence[FileSlice]) -> None:
        self._scope = scope
        self._access = access
        self._files = files
        self._checked_until = 0

    def check(self, number: int) -> asyncio.Task[None] | None:
        """What must end before `open`, if anything: finding out whether the file is cached, and its present version."""
        if not (source := self._cached(number)) or source.is_local:
            return None
        # One at a time, each would cost a round trip.
        if source.awaits_version and number >= self._checked_until:
            self._checked_until = min(len(self._files), number + FILES_AHEAD)
            later = filter(None, map(self._cached, range(number + 1, self._checked_until)))
            self._scope.spawn(map_ordered(CachedSource.check, list(later), limit=FILES_AHEAD))
        return self._scope.spawn(source.check())

    def open(self, number: int, pool: ThreadPool) -> SectionSource | None:
        if not is_remote((info := self._files[number].info).url):
            return LocalSource(info, pool)
        source = self._cached(number)
        return source if source and source.is_local else None

    def _cached(self, number: int) -> CachedSource | None:
        if self._access.cache_dir is None or not is_remote((info := self._files[number].info).url):
            return None
        with contextlib.suppress(Error):  # It is raised in the file's turn.
            if isinstance(source := self._access.open(self._scope, info), CachedSource):
                return source
        return None
