"""The counts file that `aiorecords index` and `aiorecords count --save` leave in a folder of TFRecord files.

It spares separate nodes the counting. A row is used only while its file has the size and version that it names.
Readers never write it.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from aiorecords.engine import Scope
from aiorecords.errors import SourceChangedError, StorageError
from aiorecords.formats.tfrecord.index import split_query
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.counts import MALFORMED, Counts, RecordCount, pack_entry, unpack_entry
from aiorecords.runtime.requests import max_files
from aiorecords.storage.client import Storage
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import family_of, redact
from aiorecords.storage.options import StorageOptions
from aiorecords.storage.source import FileInfo, Source
from aiorecords.storage.tasks import map_ordered

NAME = ".aiorecords-counts.json"
"""Hidden, so that no pattern takes it for data."""
VERSION = 1
HTTP_RETRY_SECONDS = 1.0
"""Some web servers answer every request for a hidden file by hanging up, or with a status that is retried."""

_Rows = dict[str, Any]
"""By a file's name in the folder: its size, its version and its count."""


def locate(url: str) -> tuple[str, str]:
    """The URL of the counts file for `url`, and the name that `url` has in it."""
    path, query = split_query(url)
    folder, _, name = path.rpartition("/")
    return f"{folder}/{NAME}{query}", name


async def load_saved(scope: Scope, access: Access, reading: str, files: Sequence[FileInfo]) -> dict[str, _Rows]:
    """The rows of each counts file. If the first file's folder has none, the others are not tried."""
    options = StorageOptions(access.storage_options)
    options["retry_seconds"] = min(options.get("retry_seconds", HTTP_RETRY_SECONDS), HTTP_RETRY_SECONDS)
    over_http = replace(access, storage_options=options)

    async def load(url: str) -> _Rows:
        data = await _read((over_http if family_of(url) == "http" else access).open(scope, FileInfo(url, redact(url))))
        return await scope.work(_rows_in, data, reading, nbytes=len(data))

    first = locate(files[0].url)[0]
    if not (rows := await load(first)):
        return {}
    urls = await scope.work(lambda: list({locate(info.url)[0] for info in files} - {first}))
    return {first: rows, **dict(zip(urls, await map_ordered(load, urls, limit=max_files()), strict=True))}


def matching_counts(saved: dict[str, _Rows], files: Sequence[FileInfo]) -> Counts:
    def count(info: FileInfo) -> RecordCount | None:
        url, name = locate(info.url)
        with contextlib.suppress(*MALFORMED):
            size, version, row = saved[url][name]
            if info.tells_changes and (size, version) == (info.size, info.version):
                return RecordCount.from_json(row)
        return None

    return list(map(count, files))


async def save_beside(storage: Storage, reading: str, counted: Sequence[tuple[FileInfo, RecordCount]]) -> None:
    """Add to the counts file of each folder. The rows of other files stay, as do marks that are still true."""
    folders: dict[str, list[tuple[str, FileInfo, RecordCount]]] = {}
    for info, count in counted:
        url, name = locate(info.url)
        folders.setdefault(url, []).append((name, info, count))

    async def save(url: str) -> None:
        rows = _rows_in(await _read(storage.open(FileInfo(url, redact(url)))), reading)
        for name, info, count in folders[url]:
            (before,) = matching_counts({url: rows}, [info])
            if count.marks or not before or before.records != count.records:
                rows[name] = info.size, info.version, count.to_json()
        await storage.write_bytes(url, pack_entry(VERSION, {"reading": reading, "files": rows}))

    await map_ordered(save, list(folders))


async def _read(source: Source) -> bytes:
    with contextlib.suppress(StorageError, SourceChangedError):  # The counts can be had without it.
        return await read_whole(source)
    return b""


def _rows_in(data: bytes, reading: str) -> _Rows:
    with contextlib.suppress(*MALFORMED):
        content = unpack_entry(data, [VERSION])
        if content["reading"] == reading:
            return dict(content["files"])
    return {}
