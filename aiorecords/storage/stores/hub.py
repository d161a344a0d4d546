"""The Hugging Face Hub. Repositories are read here, each at one commit. Writing and buckets are left to fsspec.

The Hub allows few requests and its CDN many. So the Hub is asked once for a file's address, which then serves every
range and every `Source` of that file.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from aiorecords.errors import AccessError, NotFoundError
from aiorecords.storage.file_table import FileTable, InfoPage, in_pages
from aiorecords.storage.names.hub_urls import HubPath, HubRevision
from aiorecords.storage.names.paths import check_hub_url, redact
from aiorecords.storage.network.addresses import Address, Addresses
from aiorecords.storage.network.download import FileBody, PastEndOfFile, RemoteSource, RemoteStore, range_header
from aiorecords.storage.network.request import HttpRequest
from aiorecords.storage.network.retry import Watchdog, log
from aiorecords.storage.network.transport import Transport
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.store import changed_error
from aiorecords.storage.stores.fsspec_store import FsspecStore
from aiorecords.storage.stores.hub_api import HubApi, RevisionMissing
from aiorecords.storage.stores.hub_tree import CommitTree
from aiorecords.storage.tasks import SingleFlight

T = TypeVar("T")

MAX_REFUSALS = 5
"""Of new addresses in a row. A CDN has been seen to refuse good ones now and then."""
MAX_EAGER_REPOSITORIES = 16
"""A list with names in more is a crawl, whose first element should not wait for a listing of each."""


class _AddressLost(Exception):
    """Ends an attempt, since finding another address takes requests with retries and waits of their own."""

    def __init__(self, refused: Address | None = None, status: int = 0) -> None:
        self.refused, self.status = refused, status


class HubStore(FsspecStore, RemoteStore):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        super().__init__(transport, options)
        self._api = HubApi(transport, options)
        self._trees: dict[HubRevision, CommitTree] = {}
        self._addresses = Addresses()
        self._flights = SingleFlight()
        if options.get("revision"):
            log.warning("'revision' in storage_options has no effect. Write hf://datasets/OWNER/NAME@REVISION/PATH.")

    async def _tree(self, where: HubPath) -> CommitTree:
        async def pin() -> None:
            self._trees[where.revision] = await CommitTree.pin(self._api, where)

        while where.revision not in self._trees:
            await self._flights.run(where.revision, pin)
        return self._trees[where.revision]

    async def pinned(self, files: FileTable) -> FileTable:
        is_readable: dict[HubRevision, bool] = {}

        async def versioned(info: FileInfo) -> FileInfo:
            where = check_hub_url(info.url) if info.version is None and info.url.startswith("hf://") else None
            if where and is_readable.setdefault(where.revision, len(is_readable) < MAX_EAGER_REPOSITORIES):
                try:
                    found = await (await self._tree(where)).find(info.url, where.path)
                    return replace(info, version=found.version) if found else info
                except (NotFoundError, AccessError):  # It is raised when the file is read.
                    is_readable[where.revision] = False
            return info

        if (files.sizes() < 0).any():
            pages = []
            for infos in in_pages(files):
                pages.append(InfoPage([await versioned(info) for info in infos]))
                await asyncio.sleep(0)
            files = FileTable(pages)
        for tree in self._trees.values():
            tree.warn_if_moved()
        return files

    def refresh(self) -> None:
        self._trees.clear()

    async def mutate(self, url: str, fn: Callable[[Any, str], T]) -> T:
        try:
            return await super().mutate(url, fn)
        finally:
            self.refresh()

    async def check_root(self, url: str) -> None:
        if where := check_hub_url(url):
            await self._tree(where)

    async def stat(self, url: str) -> FileInfo:
        if not (where := check_hub_url(url)):
            return await super().stat(url)
        tree = await self._tree(where)
        if (info := await tree.find(url, where.path)) is None:
            raise NotFoundError(
                f"{redact(url)} was not found in commit {tree.commit[:7]}. Check the name with ar.fs.listdir, or give "
                "another revision after '@'."
            )
        return info

    def lists_trees(self, folder: str) -> bool:
        return check_hub_url(folder) is not None

    async def children(self, folder: str, prefix: str = "") -> Sequence[FileInfo]:
        if not self.lists_trees(folder):
            return await super().children(folder, prefix)
        return await self._list(folder, prefix, recursive=False)

    async def descendants(self, folder: str) -> Sequence[FileInfo]:
        return await self._list(folder, "", recursive=True)

    async def _list(self, folder: str, prefix: str, *, recursive: bool) -> Sequence[FileInfo]:
        where = check_hub_url(folder)
        assert where
        try:
            tree = await self._tree(where)
        except NotFoundError:
            return []
        return await tree.list(folder, where.path, prefix, recursive=recursive)

    def open(self, info: FileInfo) -> Source:
        return HubSource(info, self) if check_hub_url(info.url) else super().open(info)

    async def resolve(self, info: FileInfo) -> None:
        """Have an address ready for `get`, or raise if the Hub no longer has this version of the file."""
        if not ((address := self._addresses.get(info)) and address.is_fresh):
            await self._flights.run((info.url, info.version), lambda: self._resolve(info))

    async def _resolve(self, info: FileInfo) -> None:
        where = check_hub_url(info.url)
        assert where
        first = await self._tree(where)
        tree = first.successor or first

        async def go_on() -> None:
            first.successor = await CommitTree.pin(self._api, where)
            log.warning(
                "%s no longer has commit %s. Going on with the files that are the same.", tree.name, tree.commit
            )

        try:
            found = await tree.resolve(info, where.path)
        except RevisionMissing:
            # A squash erases commits. Names and versions still come from the first, so no newer file can slip in.
            while first.successor is None or first.successor is tree:
                await self._flights.run(first, go_on)
            found = await first.successor.resolve(info, where.path)
        self._addresses.put(info, *found)

    async def get(self, info: FileInfo, start: int, stop: int | None, watchdog: Watchdog) -> FileBody:
        if (address := self._addresses.get(info)) is None:
            raise _AddressLost
        request = HttpRequest(info.name, "GET", address.url, range_header(start, stop))
        response, _ = await self._api.send(request, watchdog)
        if response.status in (200, 206):
            address.has_served = True
            return FileBody.parse(info.name, response, info.version)
        if response.status == 416:
            raise PastEndOfFile
        # Each of these is some CDN's word for an expired address. If the file itself is gone, the Hub will say so.
        if response.status in (400, 401, 403, 404, 410):
            self._addresses.drop(info, address)
            raise _AddressLost(address, response.status)
        raise await self._api.failure(info.name, response)


class HubSource(RemoteSource):
    _store: HubStore

    async def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.info.size is None or self.info.version is None:
            await self._check_version()
        if not buffer or offset >= (self.info.size or 0):
            return 0
        refusals = 0
        while True:
            try:
                await self._store.resolve(self.info)
                return await super().read_into(offset, buffer)
            except NotFoundError:
                raise changed_error(self.info, "it was removed, or made private") from None
            except _AddressLost as lost:
                refused, status = lost.refused, lost.status
            if refused is None:
                continue
            self._counters.retries += 1
            refusals = 0 if refused.has_served else refusals + 1
            if refusals == MAX_REFUSALS:
                raise AccessError(
                    f"{self.info.name}: the Hub gave {refusals} download addresses in a row that were refused, the "
                    f"last with HTTP {status}. Check that no proxy or firewall blocks the Hub's download hosts."
                )
            if refusals:
                await asyncio.sleep(self._retrier.policy.backoff_seconds * 2**refusals)
