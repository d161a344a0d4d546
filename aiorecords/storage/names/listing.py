"""Patterns to files, in as few requests as the store allows.

A listing carries the literal start of the name that it looks for, and brings sizes and versions with it. A plain
remote name is not looked up, so that a long list of shards costs no request at all.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import cast

from aiorecords.errors import AccessError, ArgumentError, NotFoundError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.file_table import FileTable, UrlPage, in_pages
from aiorecords.storage.names.hub_urls import root_chars
from aiorecords.storage.names.paths import as_folder, each_checked, family_of, has_extension, key_of, redact
from aiorecords.storage.names.patterns import GlobSegment, expand_names, has_wildcard, matches, parse_glob
from aiorecords.storage.source import FileInfo
from aiorecords.storage.store import Store, folder_info
from aiorecords.storage.stores.local_listing import LocalPage, stat_path
from aiorecords.storage.tasks import in_thread, map_ordered

_MAX_PROBES = 8
_SPECIAL = re.compile(r"[*?\[{@#]|/ |/\Z")
"""In names joined by spaces: what may make one a pattern or a folder, or hide a secret."""
_SHARD_NAME = re.compile(r"-of-\d+\Z")


@dataclass(frozen=True, slots=True, repr=False)
class _Search:
    """A glob or a name that takes a request to resolve."""

    url: str
    folder: str = ""
    """Where the glob starts. Without one, `url` is a name that may be a file or a folder."""
    glob: str = ""


_Item = FileInfo | FileTable | _Search


def _as_glob(url: str, literal_chars: int) -> _Search | None:
    if not has_wildcard(url[literal_chars:]):
        return None
    names = url[literal_chars:].split("/")
    first = next((index for index, name in enumerate(names) if has_wildcard(name)), None)
    if first is None:
        return None
    glob = "/".join(names[first:])
    return _Search(url, url[: -len(glob)], glob)


def _plain_files(names: list[str]) -> FileTable | None:
    """Many names in one store at once, if each is plainly a file."""
    text, root = " ".join(names), "/".join(names[0].split("/")[:3]) + "/" if "://" in names[0] else "/"
    if (
        len(names) <= _MAX_PROBES
        or _SPECIAL.search(text)
        or not min(names).startswith(root)
        or not max(names).startswith(root)
    ):
        return None
    page = LocalPage.of(names) if root == "/" else UrlPage(names) if text.isprintable() else None
    return FileTable([page]) if page else None


def _resolve_local(pattern: str, *, must_exist: bool) -> Iterator[_Item]:
    # A path that exists is not a pattern. That covers the working directory too, whatever its name holds.
    existing = pattern
    while re.search(r"[*?\[{@]", existing) and not os.path.lexists(existing):
        existing = os.path.dirname(existing.rstrip("/"))
    for paths in in_pages(expand_names(pattern, len(existing))):
        if must_exist and (files := _plain_files(paths)):
            yield files
            continue
        for path in paths:
            try:
                yield _as_glob(path, len(existing)) or stat_path(path)
            except NotFoundError:
                if must_exist:
                    raise


def _resolve_remote(pattern: str, *, must_exist: bool, probe: bool) -> Iterator[_Item]:
    is_http = family_of(pattern) == "http"
    pages = in_pages(expand_names(pattern))
    if is_http and "*" in pattern.partition("?")[0]:
        raise ArgumentError(
            f"{redact(pattern)}: HTTP cannot list files. Name them with a range such as train-{{000..127}}, with "
            "train@128 or in a list."
        )
    for urls in pages:
        probe &= len(urls) <= _MAX_PROBES
        if must_exist and (files := _plain_files(urls)):
            yield files
            continue
        for url in urls:
            yield (None if is_http else _as_search(url, probe)) or FileInfo(url, redact(url))


def _as_search(url: str, probe: bool) -> _Search | None:
    key = key_of(url)
    may_be_folder = not key or key.endswith("/") or (probe and not has_extension(key) and not _SHARD_NAME.search(key))
    is_repository = root_chars(url) == len(url)
    return _as_glob(url, len(url) - len(key)) or (_Search(url) if may_be_folder or is_repository else None)


def _resolve(patterns: Sequence[str], *, must_exist: bool) -> Iterator[_Item]:
    """Only with `must_exist` are there tables among the items."""
    for page in in_pages(each_checked(patterns)):
        if must_exist and (files := _plain_files(page)):
            yield files
            continue
        for pattern in page:
            if family_of(pattern) == "local":
                yield from _resolve_local(pattern, must_exist=must_exist)
            else:
                yield from _resolve_remote(pattern, must_exist=must_exist, probe=len(patterns) <= _MAX_PROBES)


def _packed(items: Iterator[_Item]) -> list[_Item]:
    """`items`, with each run of files as a table."""
    packed: list[_Item] = []
    for is_file, run in groupby(items, lambda item: isinstance(item, FileInfo) and not item.is_dir):
        packed += [FileTable.of(cast(Iterator[FileInfo], run))] if is_file else run  # noqa: B031
    return packed


class Lister:
    def __init__(self, store_for: Callable[[str], Store], pool: ThreadPool) -> None:
        self._store_for = store_for
        self._pool = pool
        self._listings = asyncio.Semaphore(64)

    async def expand(self, patterns: Sequence[str], *, pins: bool) -> FileTable:
        def resolve() -> tuple[list[_Item], bool]:
            return _packed(_resolve(patterns, must_exist=True)), any(str(text)[:5] == "hf://" for text in patterns)

        items, has_hub = await in_thread(self._pool, resolve)
        found = iter(await map_ordered(self._data_files, [item for item in items if not isinstance(item, FileTable)]))
        files = FileTable.of(*(item if isinstance(item, FileTable) else next(found) for item in items))
        return await self._store_for("hf://").pinned(files) if has_hub and pins else files

    async def glob(self, pattern: str) -> list[FileInfo]:
        async def existing(item: FileInfo | _Search) -> list[FileInfo]:
            if isinstance(item, _Search) and item.glob:
                found = await self._walk(item.folder, parse_glob(item.glob.rstrip("/"), data_only=False))
                return [info for info in found if info.is_dir or not item.glob.endswith("/")]
            info = await self._store_for(item.url).find(item.url)
            return [] if info is None else [info]

        items = await in_thread(self._pool, lambda: list(_resolve([pattern], must_exist=False)))
        found = await map_ordered(existing, [item for item in items if not isinstance(item, FileTable)])
        return list(_sorted_unique(FileTable.of(info for infos in found for info in infos)))

    async def _data_files(self, item: FileInfo | _Search) -> Sequence[FileInfo]:
        url, store = item.url, self._store_for(item.url)
        if isinstance(item, _Search) and item.glob:
            return await self._glob_files(item)
        if isinstance(item, _Search) and key_of(url) and not url.endswith("/"):
            info = await store.stat(url)
            if not info.is_dir:
                return [info]
        files = (await self._walk(as_folder(url), parse_glob("**", data_only=True))).files()
        if not files:
            await store.check_root(url)
            raise NotFoundError(f"{redact(url)}: the folder is missing or holds no data files.")
        return await in_thread(self._pool, _sorted_unique, files)

    async def _glob_files(self, search: _Search) -> FileTable:
        glob = search.glob + "**" if search.glob.endswith("/") else search.glob
        found = await self._walk(search.folder, parse_glob(glob, data_only=True))
        files = found.files()
        # As on disk, a file that has the very name of the pattern is what was meant.
        if files and "[" not in glob:
            return await in_thread(self._pool, lambda: files.only(search.url) or _sorted_unique(files))
        if "*" not in glob:
            with contextlib.suppress(NotFoundError, AccessError):
                info = await self._store_for(search.url).stat(search.url)
                files = files if info.is_dir else FileTable.of([info])
        if not files:
            await self._store_for(search.folder).check_root(search.folder)
            advice = " It matches only folders: end it with / to read what they hold." if found else ""
            raise NotFoundError(f"No file matches {redact(search.url)}.{advice}")
        return await in_thread(self._pool, _sorted_unique, files)

    async def _walk(self, folder: str, segments: Sequence[GlobSegment]) -> FileTable:
        store, first, rest = self._store_for(folder), segments[0], segments[1:]
        if first.is_literal and rest:
            return await self._walk(f"{folder}{first.text}/", rest)
        if (first.is_recursive and store.is_flat) or (rest and store.lists_trees(folder)):
            async with self._listings:
                tree = await store.descendants(folder)
            return await in_thread(self._pool, _match_tree, folder, FileTable.of(tree), segments)
        async with self._listings:
            children = FileTable.of(await store.children(folder, first.prefix))
        found: list[Sequence[FileInfo]] = []
        deeper = []
        # "**" also stands for no folder at all, so the same listing answers the segment after it.
        steps = [(first, segments), (rest[0], rest[1:])] if first.is_recursive else [(first, rest)]
        for segment, after in steps:
            folders = [child for child in children.folders() if segment.matches_folder(child.url[len(folder) :])]
            if after:
                deeper += [(child.url + "/", after) for child in folders]
            else:
                found += [await in_thread(self._pool, children.files, segment.matches_file, len(folder)), folders]
        return FileTable.of(*found, *await map_ordered(lambda step: self._walk(*step), deeper))


def _match_tree(folder: str, tree: FileTable, segments: Sequence[GlobSegment]) -> FileTable:
    parents = {url.rpartition("/")[0] for page in tree.pages for url in page.urls.tolist(len(folder)) if "/" in url}
    paths = [parent.split("/") for parent in parents]
    folders = {tuple(path[: depth + 1]) for path in paths for depth in range(len(path))}
    return FileTable.of(
        tree.files(lambda name: matches(segments, name.split("/"), is_dir=False), len(folder)),
        [folder_info(folder + "/".join(path)) for path in folders if matches(segments, path, is_dir=True)],
    )


def _sorted_unique(found: FileTable) -> FileTable:
    """Sorted here, since stores disagree on order, and without the repeats that two "**" can give."""
    if found.is_sorted():
        return found
    by_url = {info.url: info for info in [*found.folders(), *found.files()]}
    return FileTable.of(by_url[url] for url in sorted(by_url))
