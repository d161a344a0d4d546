"""The files of one commit on the Hugging Face Hub. A commit never changes, so no page is listed twice."""

import json
import posixpath
import time
from collections import defaultdict
from datetime import datetime
from typing import Any
from urllib.parse import quote

from aiorecords.errors import NotFoundError, StorageError
from aiorecords.storage.file_table import FileTable
from aiorecords.storage.names.hub_urls import HubPath, HubRevision, is_plain_path
from aiorecords.storage.names.paths import printable, redact
from aiorecords.storage.network.retry import log
from aiorecords.storage.network.transport import parse_json
from aiorecords.storage.source import FileInfo
from aiorecords.storage.store import changed_error, folder_info
from aiorecords.storage.stores.hub_api import HubApi, RevisionMissing, not_the_hub
from aiorecords.storage.tasks import SingleFlight, in_thread

_FOLDER = ""
"""In place of a version."""
_FEW_FOLDERS = 2
_START_UP_SECONDS = 600
"""About how far apart the ranks of a job may begin to read."""

_last_read: dict[HubRevision, str] = {}
"""The commit at which a reader in this process last found each revision."""


class CommitTree:
    def __init__(self, api: HubApi, where: HubPath, commit: str, age_seconds: float) -> None:
        self.commit = commit
        self.name = redact(where.root)
        self.successor: CommitTree | None = None
        """Where the files are found once this commit has been erased."""
        self._api = api
        self._revision = where.revision
        self._is_recent = age_seconds < _START_UP_SECONDS
        self._url = f"/api/{where.revision.kind}/{where.revision.repository}/tree/{commit}"
        self._versions: dict[str, dict[str, str]] = defaultdict(dict)
        """By folder, and then by name."""
        self._pages: dict[tuple[str, bool], list[str]] = {}
        """For each unfinished listing, by folder and whether it is recursive: the URLs so far, the next one last."""
        self._finished: set[tuple[str, bool]] = set()
        self._flights = SingleFlight()
        self._searched: set[str] = set()
        self._shared_folder = ""
        self._is_wide_turn = False

    @classmethod
    async def pin(cls, api: HubApi, where: HubPath) -> "CommitTree":
        """The commit that a revision stands for now."""
        name, (kind, repository, revision) = redact(where.root), where.revision
        query = "" if kind == "kernels" else "?expand=sha&expand=lastModified"  # Or it would name every file.
        try:
            page = await api.page(name, f"/api/{kind}/{repository}/revision/{quote(revision, safe='')}{query}")
        except RevisionMissing:
            advice = "Check the name after '@', and write a '/' in it as %2F."
            if revision == "refs/convert/parquet":
                advice = "The Hub makes its Parquet copy only of data sets that its viewer can show."
            raise NotFoundError(
                f"{name}: there is no branch, tag or commit '{printable(revision)}'. {advice}"
            ) from None
        about = (page and parse_json(page[0])) or {}
        commit = about.get("sha")
        if not isinstance(commit, str) or not (commit.isascii() and commit.isalnum()):
            raise not_the_hub(name)
        try:
            modified = datetime.fromisoformat(about["lastModified"]).timestamp()
        except (KeyError, TypeError, ValueError):
            modified = 0.0
        return cls(api, where, commit, time.time() - modified)

    def warn_if_moved(self) -> None:
        """Iterators and ranks each pin a commit. Two can differ only if the branch moved between their starts."""
        before, _last_read[self._revision] = _last_read.get(self._revision), self.commit
        if self.commit in (before, self._revision.name) or not (before or self._is_recent):
            return
        kind, repository, _ = self._revision
        log.warning(
            "%s %s. To keep every epoch and rank at one commit, write hf://%s/%s@%s/PATH.",
            self.name,
            f"has moved to {self.commit[:7]} since this process last read it"
            if before
            else "changed in the last minutes, so ranks that started earlier may be reading other files",
            kind,
            repository,
            before or self.commit,
        )

    async def resolve(self, info: FileInfo, path: str) -> tuple[str, str | None]:
        """The address of a file's bytes and the Hub's Date header, if this commit holds the version in `info`."""
        if (found := await self.find(info.url, path)) is None or found.version != info.version:
            raise changed_error(info, "the repository now holds another version" if found else "it was removed")
        kind, repository, _ = self._revision
        start = "" if kind == "models" else f"/{kind}"
        url, headers = await self._api.resolve(info.name, f"{start}/{repository}/resolve/{self.commit}/{quote(path)}")
        if headers.get("X-Repo-Commit", self.commit) != self.commit:
            raise StorageError(f"{info.name}: the server answered for another commit. Check HF_ENDPOINT.")
        return url, headers.get("Date")

    async def find(self, url: str, path: str) -> FileInfo | None:
        folder, _, name = path.rpartition("/")
        if not path:
            return folder_info(url)
        while name not in self._versions[folder] and not self._is_listed(folder, recursive=False):
            await self._flights.run(None, lambda: self._search(folder))
        version = self._versions[folder].get(name)
        return None if version is None else _info(url, version)

    async def _search(self, folder: str) -> None:
        """List a page that may hold a name in `folder`.

        Names in many folders would take a call each. So every other page then comes from the whole tree that they
        share, which costs at most twice the calls of whichever way is better.
        """
        self._shared_folder = posixpath.commonpath([self._shared_folder, folder]) if self._searched else folder
        self._searched.add(folder)
        self._is_wide_turn = len(self._searched) > _FEW_FOLDERS and not self._is_wide_turn
        await self._list_page(self._shared_folder if self._is_wide_turn else folder, self._is_wide_turn)

    async def list(self, url: str, folder: str, prefix: str = "", *, recursive: bool) -> FileTable:
        """What is in `folder`, whose URL is `url`. With `recursive`, the files at any depth and no folders."""
        while not self._is_listed(folder, recursive=recursive):
            await self._list_page(folder, recursive)

        def table() -> FileTable:
            found, waiting = [], [(url, folder)]
            while waiting:
                start, path = waiting.pop()
                for name, version in self._versions.get(path, {}).items():
                    if recursive and version == _FOLDER:
                        waiting.append((f"{start}{name}/", posixpath.join(path, name)))
                    elif name.startswith(prefix):
                        found.append((start + name, version))
            return FileTable.of(_info(*entry) for entry in sorted(found))

        return await in_thread(self._api.transport.pool, table)

    def _is_listed(self, folder: str, *, recursive: bool) -> bool:
        names = folder.split("/")
        return (folder, recursive) in self._finished or any(
            ("/".join(names[:depth]), True) in self._finished for depth in range(len(names) + 1)
        )

    async def _list_page(self, folder: str, recursive: bool) -> None:
        key = folder, recursive

        async def fetch() -> None:
            first = f"{self._url}/{quote(folder, safe='')}".rstrip("/") + "?recursive=true" * recursive
            urls = self._pages.setdefault(key, [first])
            page = await self._api.page(self.name, urls[-1])
            if page is None and len(urls) > 1:
                raise StorageError(f"{self.name}: the Hub lost a listing part of the way through. Try again.")
            body, following = page or (b"[]", None)
            if following in urls:
                raise StorageError(f"{self.name}: the server sends the same page of its listing again and again.")
            entries = await in_thread(self._api.transport.pool, _parse_page, body)
            if entries is None:
                raise not_the_hub(self.name)
            for parent, versions in entries.items():
                self._versions[parent].update(versions)
            if following:
                urls.append(following)
            else:
                self._finished.add(key)
                del self._pages[key]

        await self._flights.run(key, fetch)


def _info(url: str, version: str) -> FileInfo:
    return folder_info(url) if version == _FOLDER else FileInfo(url, redact(url), int(version.split("-")[0]), version)


def _parse_page(body: bytes) -> dict[str, dict[str, str]] | None:
    """Versions by folder and name, or None if it is not a listing."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        entries = json.loads(body)
        for entry in entries:
            path, version = entry["path"], _version(entry)
            if not is_plain_path(path) or not path.encode():
                return None
            while path:  # Its folders too, which may be on a later page or on none.
                path, _, name = path.rpartition("/")
                found[path][name], version = version, _FOLDER
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    return found if isinstance(entries, list) else None


def _version(entry: Any) -> str:
    """The size and git's id of the content. Checkpoints and caches made through fsspec hold this very text."""
    if entry["type"] != "file":
        return _FOLDER
    if type(entry["size"]) is not int or entry["size"] < 0 or not entry["oid"].isalnum():
        raise ValueError
    return f"{entry['size']}-{entry['oid']}"
