"""Patterns to files, in as few requests as the store allows.

A listing carries the literal start of the name that it looks for, and brings sizes and versions with it. A plain
remote name is not looked up, so that a long list of shards costs no request at all.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiorecords.errors import AccessError, ArgumentError, NotFoundError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.names.paths import as_folder, check_path, family_of, has_extension, key_of, redact
from aiorecords.storage.names.patterns import GlobSegment, expand_names, has_wildcard, matches, parse_glob
from aiorecords.storage.source import FileInfo
from aiorecords.storage.store import Store, folder_info
from aiorecords.storage.stores.local import stat_path
from aiorecords.storage.tasks import in_thread, map_ordered

_MAX_PROBES = 8
_SHARD_NAME = re.compile(r"-of-\d+\Z")


@dataclass(frozen=True, slots=True, repr=False)
class _Search:
    """A glob or a name that takes a request to resolve."""

    url: str
    folder: str = ""
    """Where the glob starts. Without one, `url` is a name that may be a file or a folder."""
    glob: str = ""


def _as_glob(url: str, literal_chars: int) -> _Search | None:
    if not has_wildcard(url[literal_chars:]):
        return None
    names = url[literal_chars:].split("/")
    first = next((index for index, name in enumerate(names) if has_wildcard(name)), None)
    if first is None:
        return None
    glob = "/".join(names[first:])
    return _Search(url, url[: -len(glob)], glob)


def _resolve_local(pattern: str, *, must_exist: bool) -> list[FileInfo | _Search]:
    # A path that exists is not a pattern. That covers the working directory too, whatever its name holds.
    existing = pattern
    while re.search(r"[*?\[{@]", existing) and not os.path.lexists(existing):
        existing = os.path.dirname(existing.rstrip("/"))
    items: list[FileInfo | _Search] = []
    for path in expand_names(pattern, len(existing)):
        try:
            items.append(_as_glob(path, len(existing)) or stat_path(path))
        except NotFoundError:
            if must_exist:
                raise
    return items


def _resolve_remote(pattern: str, *, probe: bool) -> list[FileInfo | _Search]:
    urls = expand_names(pattern)
    if family_of(pattern) == "http":
        if "*" in pattern.partition("?")[0]:
            raise ArgumentError(
                f"{redact(pattern)}: HTTP cannot list files. Name them with a range such as train-{{000..127}}, with "
                "train@128 or in a list."
            )
        return [FileInfo(url, redact(url)) for url in urls]
    items: list[FileInfo | _Search] = []
    for url in urls:
        key = key_of(url)
        search = _as_glob(url, len(url) - len(key))
        may_be_folder = probe and len(urls) <= _MAX_PROBES and not has_extension(key) and not _SHARD_NAME.search(key)
        if search is None and (may_be_folder or not key or key.endswith("/")):
            search = _Search(url)
        items.append(search or FileInfo(url, redact(url)))
    return items


def _resolve(patterns: Sequence[str], *, must_exist: bool) -> list[FileInfo | _Search]:
    items: list[FileInfo | _Search] = []
    for pattern in map(check_path, patterns):
        if family_of(pattern) == "local":
            items += _resolve_local(pattern, must_exist=must_exist)
        else:
            items += _resolve_remote(pattern, probe=len(patterns) <= _MAX_PROBES)
    return items


class Lister:
    def __init__(self, store_for: Callable[[str], Store], pool: ThreadPool) -> None:
        self._store_for = store_for
        self._pool = pool
        self._listings = asyncio.Semaphore(64)

    async def expand(self, patterns: Sequence[str]) -> list[FileInfo]:
        items = await in_thread(self._pool, lambda: _resolve(patterns, must_exist=True))
        unlisted = [item for item in items if isinstance(item, _Search) or item.is_dir]
        found = iter(await map_ordered(self._data_files, unlisted))
        files: list[FileInfo] = []
        for item in items:
            files += next(found) if isinstance(item, _Search) or item.is_dir else (item,)
        return files

    async def glob(self, pattern: str) -> list[FileInfo]:
        async def existing(item: FileInfo | _Search) -> list[FileInfo]:
            if isinstance(item, _Search) and item.glob:
                found = await self._walk(item.folder, parse_glob(item.glob.rstrip("/"), data_only=False))
                return [info for info in found if info.is_dir or not item.glob.endswith("/")]
            info = await self._store_for(item.url).find(item.url)
            return [] if info is None else [info]

        items = await in_thread(self._pool, lambda: _resolve([pattern], must_exist=False))
        return _sorted_unique([info for found in await map_ordered(existing, items) for info in found])

    async def _data_files(self, item: FileInfo | _Search) -> list[FileInfo]:
        url, store = item.url, self._store_for(item.url)
        if isinstance(item, _Search) and item.glob:
            return await self._glob_files(item)
        if isinstance(item, _Search) and key_of(url) and not url.endswith("/"):
            info = await store.stat(url)
            if not info.is_dir:
                return [info]
        files = [info for info in await self._walk(as_folder(url), parse_glob("**", data_only=True)) if not info.is_dir]
        if not files:
            raise NotFoundError(f"{redact(url)}: the folder is missing or holds no data files.")
        return _sorted_unique(files)

    async def _glob_files(self, search: _Search) -> list[FileInfo]:
        glob = search.glob + "**" if search.glob.endswith("/") else search.glob
        found = await self._walk(search.folder, parse_glob(glob, data_only=True))
        files = [info for info in found if not info.is_dir]
        # As on disk, a file that has the very name of the pattern is what was meant.
        if files and "[" not in glob:
            return [info for info in files if info.url == search.url] or _sorted_unique(files)
        if "*" not in glob:
            with contextlib.suppress(NotFoundError, AccessError):
                info = await self._store_for(search.url).stat(search.url)
                files = files if info.is_dir else [info]
        if not files:
            advice = " It matches only folders: end it with / to read what they hold." if found else ""
            raise NotFoundError(f"No file matches {redact(search.url)}.{advice}")
        return _sorted_unique(files)

    async def _walk(self, folder: str, segments: Sequence[GlobSegment]) -> list[FileInfo]:
        store, first, rest = self._store_for(folder), segments[0], segments[1:]
        if first.is_literal and rest:
            return await self._walk(f"{folder}{first.text}/", rest)
        if first.is_recursive and store.is_flat:
            async with self._listings:
                tree = await store.descendants(folder)
            return await in_thread(self._pool, _match_tree, folder, tree, segments)
        async with self._listings:
            children = await store.children(folder, first.prefix)
        found = []
        deeper = []
        # "**" also stands for no folder at all, so the same listing answers the segment after it.
        steps = [(first, segments), (rest[0], rest[1:])] if first.is_recursive else [(first, rest)]
        for segment, after in steps:
            for child in children:
                if (child.is_dir or not after) and segment.matches(child.url[len(folder) :], is_dir=child.is_dir):
                    if after:
                        deeper.append((child.url + "/", after))
                    else:
                        found.append(child)
        for below in await map_ordered(lambda step: self._walk(*step), deeper):
            found += below
        return found


def _match_tree(folder: str, tree: list[FileInfo], segments: Sequence[GlobSegment]) -> list[FileInfo]:
    found = []
    folders: set[tuple[str, ...]] = set()
    for info in tree:
        names = info.url[len(folder) :].split("/")
        folders.update(tuple(names[:depth]) for depth in range(1, len(names)))
        if not info.is_dir and matches(segments, names, is_dir=False):
            found.append(info)
    return found + [folder_info(folder + "/".join(path)) for path in folders if matches(segments, path, is_dir=True)]


def _sorted_unique(found: list[FileInfo]) -> list[FileInfo]:
    """Sorted here, since stores disagree on order, and without the repeats that two "**" can give."""
    by_url = {info.url: info for info in found if info.is_dir} | {info.url: info for info in found if not info.is_dir}
    return [by_url[url] for url in sorted(by_url)]
