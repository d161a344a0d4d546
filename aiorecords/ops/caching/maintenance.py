"""Listing and clearing what the caches keep in a folder. Only files with a cache's own names are touched."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from aiorecords.ops.caching import disk
from aiorecords.ops.reading import counts
from aiorecords.storage.cache import folder as shards
from aiorecords.storage.cache.source import LISTING
from aiorecords.storage.cache.space import StoredSpan, remove_spans, stored_spans
from aiorecords.storage.cache.spans import CorruptCacheError, SpanFile, digest_in, page_count
from aiorecords.storage.names.paths import printable
from aiorecords.storage.store import translate_os_errors

UNREADABLE = "(unreadable)"
_IN_SPANS = ("shard", "listing")


@dataclass(frozen=True)
class CacheEntry:
    kind: Literal["shard", "listing", "elements", "counts"]
    name: str
    """A shard's URL or an entry's pipeline. It holds no secret, and is safe to print."""
    bytes: int
    used: float
    """When it was last read or written, in seconds since the epoch."""
    is_complete: bool
    paths: tuple[str, ...] = field(repr=False)


def list_entries(folder: str | os.PathLike[str]) -> list[CacheEntry]:
    """What `cache_dir=folder` and `cache(folder)` have kept, the least recently used first. Data is not verified."""
    path = os.path.abspath(os.path.expanduser(folder))
    with translate_os_errors(path):
        entries = [*_shard_entries(path), *_element_entries(path), *_count_entries(path)]
    return sorted(entries, key=lambda entry: entry.used)


def clear(folder: str | os.PathLike[str], entries: Iterable[CacheEntry] | None = None) -> list[CacheEntry]:
    """Remove all of the folder's entries, or those given, and return them. Iterators that are using them carry on."""
    path = os.path.abspath(os.path.expanduser(folder))
    chosen = list_entries(path) if entries is None else list(entries)
    with translate_os_errors(path):
        if spans := [file for entry in chosen if entry.kind in _IN_SPANS for file in entry.paths]:
            remove_spans(os.path.join(path, shards.SUBFOLDER), spans)
        for entry in chosen:
            if entry.kind not in _IN_SPANS:
                for file in entry.paths:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(file)
                with contextlib.suppress(OSError):  # Someone else's file is in it.
                    os.rmdir(os.path.dirname(entry.paths[0]))
    return chosen


def _shard_entries(path: str) -> Iterator[CacheEntry]:
    files: dict[str, list[StoredSpan]] = {}
    with contextlib.suppress(FileNotFoundError):
        for stored in stored_spans(os.path.join(path, shards.SUBFOLDER)):
            files.setdefault(digest_in(stored.path), []).append(stored)
    for parts in files.values():
        name, versions, pages = UNREADABLE, set(), 0
        for stored in parts:
            with contextlib.suppress(OSError, CorruptCacheError), SpanFile(stored.path) as span:
                name = printable(span.header.name)
                versions.add((page_count(span.header.size), span.header.version))
                pages += int((span.checksums(0, span.header.capacity) != 0).sum())
        yield CacheEntry(
            "listing" if name.startswith(LISTING) else "shard",
            name,
            sum(stored.file_bytes for stored in parts),
            parts[-1].used,
            [count for count, _ in versions] == [pages],
            tuple(stored.path for stored in parts),
        )


def _element_entries(path: str) -> Iterator[CacheEntry]:
    top = os.path.join(path, disk.SUBFOLDER)
    for name in filter(disk.ENTRY_NAME.fullmatch, os.listdir(top) if os.path.isdir(top) else ()):
        contents = disk.Contents(folder := os.path.join(top, name))
        if os.path.islink(folder) or not contents.names:
            continue
        paths, nbytes, used, pipeline = [os.path.join(folder, file) for file in contents.names], 0, 0.0, UNREADABLE
        for file in paths:
            with contextlib.suppress(FileNotFoundError):
                nbytes += os.path.getsize(file)
                used = max(os.path.getmtime(file), os.path.getmtime(folder), used)
        about = os.path.join(folder, disk.ABOUT)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(about, "rb") as text:
            pipeline = printable(".".join(json.load(text)["pipeline"]))
        yield CacheEntry("elements", pipeline, nbytes, used, contents.covered_until() in contents.ends, tuple(paths))


def _count_entries(path: str) -> Iterator[CacheEntry]:
    for file in Path(path, counts.SUBFOLDER).glob("[0-9a-f]" * 32 + ".json"):
        # Others may well have a folder of this name, so only the content tells that a file is ours.
        if (records := counts.load_counts(file)) is not None:
            with contextlib.suppress(FileNotFoundError):
                name, status = f"{sum(count.records for count in records if count):,} records", file.stat()
                yield CacheEntry("counts", name, status.st_size, status.st_mtime, True, (str(file),))
