"""The Hugging Face Hub. Repositories are read here, each at one commit. Writing and buckets are left to fsspec.

The Hub allows few requests and its CDN many. So the Hub is asked once for a file's address, which then serves every
range and every `Source` of that file.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote

from aiorecords.errors import AccessError, NotFoundError, StorageError
from aiorecords.storage.names.hub_urls import HubPath, HubRevision
from aiorecords.storage.names.paths import check_hub_url, redact
from aiorecords.storage.network.download import FileBody, PastEndOfFile, RemoteSource, RemoteStore, range_header
from aiorecords.storage.network.request import HttpRequest
from aiorecords.storage.network.retry import Watchdog, log
from aiorecords.storage.network.transport import Transport, parse_http_date
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.store import changed_error
from aiorecords.storage.stores.fsspec_store import FsspecStore
from aiorecords.storage.stores.hub_api import HubApi, RevisionMissing
from aiorecords.storage.stores.hub_tree import CommitTree
from aiorecords.storage.tasks import SingleFlight

T = TypeVar("T")

MAX_ADDRESSES = 4096
MAX_REFUSALS = 5
"""Of new addresses in a row. A CDN has been seen to refuse good ones now and then."""


@dataclass(slots=True, repr=False)
class _Address:
    url: str
    """It may be signed."""
    valid_until: float
    has_served: bool = False


class _AddressLost(Exception):
    """Ends an attempt, since finding another address takes requests with retries and waits of their own."""

    def __init__(self, refused: _Address | None = None, status: int = 0) -> None:
        self.refused, self.status = refused, status


class HubStore(FsspecStore, RemoteStore):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        super().__init__(transport, options)
        self.api = HubApi(transport, options)
        self._trees: dict[HubRevision, CommitTree] = {}
        self._pinning = SingleFlight()
        self._addresses: OrderedDict[tuple[str, str | None], _Address] = OrderedDict()
        """By URL and version, the most recently used last."""
        self._resolving = SingleFlight()
        if options.get("revision"):
            log.warning("'revision' in storage_options has no effect. Write hf://datasets/OWNER/NAME@REVISION/PATH.")

    async def _tree(self, where: HubPath) -> CommitTree:
        async def pin() -> None:
            self._trees[where.revision] = await CommitTree.pin(self.api, where)

        while where.revision not in self._trees:
            await self._pinning.run(where.revision, pin)
        return self._trees[where.revision]

    async def _at_commit(self, where: HubPath, call: Callable[[CommitTree], Awaitable[T]]) -> T:
        """A squash erases commits. A long job then goes on at the new one, with the files that are still the same."""
        for _ in range(2):
            tree = await self._tree(where)
            try:
                return await call(tree)
            except RevisionMissing:
                if self._trees.get(where.revision) is tree:
                    del self._trees[where.revision]
                    log.warning("%s no longer has commit %s. Going on at its newest.", redact(where.root), tree.commit)
        raise StorageError(f"{redact(where.root)}: the Hub names a commit that it does not serve. Try again later.")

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
        return await self._at_commit(where, lambda tree: _stat(tree, url, where))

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
            await self._tree(where)
        except NotFoundError:
            return []
        return await self._at_commit(where, lambda tree: tree.list(folder, where.path, prefix, recursive=recursive))

    def open(self, info: FileInfo) -> Source:
        return HubSource(info, self) if check_hub_url(info.url) else super().open(info)

    async def resolve(self, info: FileInfo) -> None:
        """Have an address ready for `get`, or raise if the pinned commit does not hold this version of the file."""
        key, where = (info.url, info.version), check_hub_url(info.url)
        assert where

        async def ask(tree: CommitTree) -> None:
            if (await _stat(tree, info.url, where)).version != info.version:
                raise changed_error(info, "the repository now holds another version")
            kind, repository, _ = where.revision
            path = f"{'' if kind == 'models' else '/' + kind}/{repository}/resolve/{tree.commit}/{quote(where.path)}"
            url, headers = await self.api.resolve(info.name, path)
            if headers.get("X-Repo-Commit", tree.commit) != tree.commit:
                raise StorageError(f"{info.name}: the server answered for another commit. Check HF_ENDPOINT.")
            self._addresses[key] = _Address(url, time.monotonic() + _usable_seconds(url, headers.get("Date")))
            while len(self._addresses) > MAX_ADDRESSES:
                self._addresses.popitem(last=False)

        if key not in self._addresses or time.monotonic() >= self._addresses[key].valid_until:
            await self._resolving.run(key, lambda: self._at_commit(where, ask))
        if key in self._addresses:
            self._addresses.move_to_end(key)

    async def get(self, info: FileInfo, start: int, stop: int | None, watchdog: Watchdog) -> FileBody:
        key = info.url, info.version
        if (address := self._addresses.get(key)) is None:
            raise _AddressLost
        request = HttpRequest(info.name, "GET", address.url, range_header(start, stop))
        response, _ = await self.api.send(request, "downloads", watchdog)
        if response.status in (200, 206):
            address.has_served = True
            return FileBody.parse(info.name, response, info.version)
        if response.status == 416:
            raise PastEndOfFile
        # Each of these is some CDN's word for an expired address. If the file itself is gone, the Hub will say so.
        if response.status in (400, 401, 403, 404, 410):
            if self._addresses.get(key) is address:
                del self._addresses[key]
            raise _AddressLost(address, response.status)
        raise await self.api.failure(info.name, response)


class HubSource(RemoteSource):
    _store: HubStore

    async def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.info.size is None or self.info.version is None:
            await self._check_version()
        if not buffer or offset >= (self.info.size or 0):
            return 0
        store, name, refusals = self._store, self.info.name, 0
        while True:
            try:
                await store.resolve(self.info)
            except NotFoundError:
                raise changed_error(self.info, "it was removed, or made private") from None
            try:
                return await store.api.within_quota(
                    name, "downloads", lambda: RemoteSource.read_into(self, offset, buffer)
                )
            except _AddressLost as lost:
                refused, status = lost.refused, lost.status
            if refused is None:
                continue
            self._counters.retries += 1
            refusals = 0 if refused.has_served else refusals + 1
            if refusals == MAX_REFUSALS:
                raise AccessError(
                    f"{name}: the Hub gave {refusals} download addresses in a row that were refused, the last with "
                    f"HTTP {status}. Check that no proxy or firewall blocks the Hub's download hosts."
                )
            if refusals:
                await asyncio.sleep(self._retrier.policy.backoff_seconds * 2**refusals)


async def _stat(tree: CommitTree, url: str, where: HubPath) -> FileInfo:
    if (info := await tree.find(url, where.path)) is None:
        raise NotFoundError(
            f"{redact(url)} was not found in commit {tree.commit[:7]}. Check the name with ar.fs.listdir, or give "
            "another revision after '@'."
        )
    return info


def _usable_seconds(url: str, date: str | None) -> float:
    """How long to use an address, by its signature and the Hub's own clock. Without a sign, until it is refused."""
    query, now = dict(parse_qsl(url.partition("?")[2])), parse_http_date(date) or time.time()
    try:
        if "Expires" in query:
            seconds = float(query["Expires"]) - now
        else:
            seconds = datetime.fromisoformat(query["X-Amz-Date"]).timestamp() + float(query["X-Amz-Expires"]) - now
    except (KeyError, ValueError, OverflowError):
        return math.inf
    return seconds - min(60.0, seconds / 2) if seconds > 0 else math.inf
