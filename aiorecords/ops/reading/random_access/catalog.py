"""The offset of every record. The files are laid end to end, so one array of 8 bytes a record locates them all."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from aiorecords.engine import Scope
from aiorecords.errors import ArgumentError, CorruptRecordError, NotFoundError, StorageError
from aiorecords.formats.compression.streams import HEAD_BYTES, detect_compression
from aiorecords.formats.records import record_error
from aiorecords.formats.tfrecord.framing import FRAME_BYTES, TFRecordFormat
from aiorecords.formats.tfrecord.index import index_names
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.indexes import IndexFinder
from aiorecords.runtime.requests import max_files
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import redact
from aiorecords.storage.source import FileInfo
from aiorecords.storage.stores.local import LocalSource
from aiorecords.storage.tasks import map_ordered
from aiorecords.values.composite import Indices


@dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    """Pickles and cache keys of a `TFRecordSource` hold this class's name and fields, so they never change."""

    files: list[FileInfo]
    """Each with the version that its index was checked against."""
    firsts: Indices
    """The number of each file's first record."""
    edges: Indices
    """Record `i` is the bytes from `edges[i]` to `edges[i + 1]`."""
    is_local: bool

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def nbytes(self) -> int:
        return int(self.edges[-1])


kept_catalogs: WeakKeyDictionary[Access, Catalog] = WeakKeyDictionary()
"""The last one of each dataset that is shuffled globally. It is no field of the plan, so that no pickle holds it."""


async def load_catalog(
    scope: Scope, access: Access, paths: tuple[str, ...], max_record_bytes: int, *, keep: bool = False
) -> Catalog:
    """With `keep`, the indexes are read again only once a file has changed."""
    files = await access.with_metadata(scope, (await access.listing(scope, paths)).files)
    if (kept := kept_catalogs.get(access)) is not None and await scope.work(files.__eq__, kept.files):
        return kept
    del kept
    kept_catalogs.pop(access, None)
    finder = IndexFinder(scope, access)

    async def boundaries(info: FileInfo) -> Indices:
        if info.size is None:
            raise StorageError(f"{info.name}: the server does not tell the size, so its records cannot be found.")
        found = await finder.boundaries(info) if info.size else np.zeros(1, np.int64)
        if found is None:
            raise await _without_index(scope, access, info)
        return found

    # The first alone, to learn how the indexes are named.
    indexes = [await boundaries(files[0]), *await map_ordered(boundaries, files[1:], limit=max_files())]
    is_local = all(isinstance(access.open(scope, info), LocalSource) for info in files)
    catalog = await scope.work(_joined, files, indexes, is_local, max_record_bytes)
    if keep and all(info.tells_changes for info in files):
        kept_catalogs[access] = catalog
    return catalog


def _joined(files: list[FileInfo], indexes: list[Indices], is_local: bool, max_record_bytes: int) -> Catalog:
    firsts = np.cumsum([0, *(len(index) - 1 for index in indexes)])
    edges = np.zeros(firsts[-1] + 1, np.int64)
    for info, first, index in zip(files, firsts.tolist(), indexes, strict=False):
        for number in np.flatnonzero(np.diff(index) - FRAME_BYTES > max_record_bytes)[:1].tolist():
            problem = (
                f"its index gives it more than max_record_bytes={max_record_bytes}. "
                "Raise that limit if records this long are expected."
            )
            raise record_error(CorruptRecordError, info.name, number, int(index[number]), problem)
        edges[first : first + len(index)] = index + edges[first]
    return Catalog(files, firsts[:-1], edges, is_local)


async def _without_index(scope: Scope, access: Access, info: FileInfo) -> Exception:
    head = await read_whole(access.open(scope, info), HEAD_BYTES)
    compression = detect_compression(head, TFRecordFormat().is_uncompressed)
    if compression != "none":
        return ArgumentError(
            f"{info.name} is compressed with {compression}, so its records cannot be read out of order. Write it "
            "again without compression and with index=True, or read it in order and call shuffle()."
        )
    return NotFoundError(
        f"{info.name} has no index, such as {redact(index_names(info.url)[0])}. Make the indexes with "
        "`aiorecords index PATTERN`, or write the files with index=True."
    )
