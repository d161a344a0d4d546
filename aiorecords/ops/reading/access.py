"""A reader's files: finding them, opening them, and telling later whether they are still the same."""

import asyncio
import contextlib
import hashlib
from dataclasses import dataclass, field
from typing import Any

from aiorecords import hashing
from aiorecords.engine.scope import Scope
from aiorecords.errors import AccessError, CheckpointError, NotFoundError, SourceChangedError
from aiorecords.runtime.requests import max_files
from aiorecords.storage.cache.source import ShardCache, group_of, is_remote
from aiorecords.storage.client import Storage
from aiorecords.storage.names.paths import split_url
from aiorecords.storage.options import StorageOptions
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.tasks import map_ordered

PRIME = (1 << 53) - 111
"""Sums modulo this fit a double, which is all that some JSON readers keep."""


@dataclass(frozen=True, eq=False, repr=False)
class Access:
    """How a reader gets at files."""

    storage_options: StorageOptions = field(default_factory=StorageOptions)
    cache_dir: str | None = None
    cache_bytes: int | None = None
    offline: bool = False

    def storage(self, scope: Scope) -> Storage:
        """The client for these options. All the readers of a pass share it, and so their connections."""
        known: list[tuple[StorageOptions, Storage]] = scope.root.keep(Storage, lambda _: [])
        for options, storage in known:
            if options == self.storage_options:
                return storage
        storage = Storage(self.storage_options, counters=scope.run.meters.storage)
        scope.root.on_close(storage.aclose)
        known.append((self.storage_options, storage))
        return storage

    def open(self, scope: Scope, info: FileInfo) -> Source:
        if self.cache_dir is None or not is_remote(info.url):
            return self.storage(scope).open(info)
        return self._cache(scope).open(self.storage(scope), info, self._group(scope, info.url))

    async def stat(self, scope: Scope, info: FileInfo) -> FileInfo:
        if self.cache_dir is None or not is_remote(info.url):
            return await self.storage(scope).stat(info.url)
        return await self._cache(scope).stat(self.storage(scope), info)

    def known_size(self, scope: Scope, info: FileInfo) -> int | None:
        """Its size, if a listing or the cache has learnt it."""
        if info.size is not None or self.cache_dir is None:
            return info.size
        return self._cache(scope).settled.get(info.name, info).size

    def _cache(self, scope: Scope) -> ShardCache:
        def make(root: Scope) -> ShardCache:
            assert self.cache_dir is not None
            cache = ShardCache(self.cache_dir, self.cache_bytes, root.run.meters, offline=self.offline)
            root.on_close(cache.aclose)
            return cache

        return scope.root.keep((ShardCache, self.cache_dir, self.cache_bytes, self.offline), make)

    def _group(self, scope: Scope, url: str, paths: tuple[str, ...] = ()) -> str:
        """The dataset that a file counts to in the cache. Those that are named on the fly count to their store."""
        return scope.root.keep(
            (self, "group") if scope.keeper is scope.root else split_url(url)[:2],
            lambda _: group_of(paths if paths and scope.keeper is scope.root else ["://".join(split_url(url)[:2])]),
        )

    async def listing(self, scope: Scope, paths: tuple[str, ...]) -> "Listing":
        """The files that `paths` stand for. They are listed once in a pass, however many epochs it has."""

        async def list_files() -> Listing:
            if self.cache_dir is None or not (remote := next(filter(is_remote, paths), None)):
                files = await self.storage(scope).expand(paths)
            else:
                files = await self._cache(scope).expand(self.storage(scope), paths, self._group(scope, remote, paths))
            return await scope.work(Listing, files, nbytes=len(files) * 64)

        return await asyncio.shield(scope.keeper.keep((self, "listing"), lambda owner: owner.spawn(list_files())))

    async def with_details(self, scope: Scope, files: list[FileInfo]) -> list[FileInfo]:
        """`files`, with the size and version of each that no listing has told."""

        async def detailed(info: FileInfo) -> FileInfo:
            return info if info.size is not None else await self.stat(scope, info)

        return await map_ordered(detailed, files, limit=max_files())

    async def listed_versions(self, scope: Scope, paths: tuple[str, ...]) -> list[str]:
        return await self.versions(scope, (await self.listing(scope, paths)).files)

    async def versions(self, scope: Scope, files: list[FileInfo]) -> list[str]:
        """The name, size and version of each file. A missing or refused one is left for its turn to report."""

        async def version(info: FileInfo) -> str:
            with contextlib.suppress(NotFoundError, AccessError):
                info = info if info.size is not None else await self.stat(scope, info)
                if not info.tells_changes:
                    unversioned(scope).add(info.name)
            return f"{info.name} {info.size} {info.version}"

        return await map_ordered(version, files, limit=max_files())


def unversioned(scope: Scope) -> set[str]:
    """The files that `Access.versions` has met in this scope whose stores do not tell when they change."""
    return scope.keep(unversioned, lambda _: set())


class Listing:
    """Files, and a fingerprint whose size does not grow with their number."""

    def __init__(self, files: list[FileInfo]) -> None:
        self.files = files
        names = hashlib.blake2b(digest_size=6)
        total = moment = 0
        for number, info in enumerate(files, 1):
            names.update(info.name.encode(errors="surrogatepass") + b"\0")
            version = version_digest(info)
            total += version
            moment += number * version
        # If one file changes, the change in `moment` over the change in `total` is its number.
        self.fingerprint = len(files), names.hexdigest(), total % PRIME, moment % PRIME

    def check(self, scope: Scope, saved: Any) -> None:
        """Raise unless `saved`, from a checkpoint, is the fingerprint of these same files."""
        count, names, total, moment = self.fingerprint
        if saved[0] != count:
            raise CheckpointError(
                f"The state was taken over {saved[0]} files, but the paths now give {count}, starting with "
                f"{self.files[0].name}. Restore the files, or start a new pass with iterator(epoch=...)."
            )
        if not scope.run.check_files or tuple(saved) == self.fingerprint:
            return
        if saved[1] != names:
            raise CheckpointError(
                f"The state was taken over files with other names, or in another order, than the {count} starting with "
                f"{self.files[0].name}. If they are copies of the same data, pass check_files=False to iterator()."
            )
        number = (moment - saved[3]) * pow(total - saved[2], PRIME - 2, PRIME) % PRIME
        several = f"More than one of the {count} files starting with {self.files[0].name}"
        raise changed_since_checkpoint(self.files[number - 1].name if 0 < number <= count else several)


def version_digest(info: FileInfo) -> int:
    return hashing.digest(info.size, info.version) >> 24


def changed_since_checkpoint(name: str) -> SourceChangedError:
    return SourceChangedError(
        f"{name} has changed since the state was taken. Restore it, or start a new pass with iterator(epoch=...). "
        "If only its time or its tag differs, pass check_files=False to iterator()."
    )
