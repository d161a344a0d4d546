"""Assigning files to ranks. The files are laid end to end and sliced into equal lengths, so few are shared."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from aiorecords.engine import ShardSpec
from aiorecords.errors import IndexMismatchError
from aiorecords.formats.protocols import SplitterState
from aiorecords.storage.file_table import FileTable
from aiorecords.storage.source import FileInfo
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items

GOLDEN_STEP = 0x9E3779B9
HASH_SPACE = 1 << 32
"""Record `i` hashes to `i * GOLDEN_STEP % HASH_SPACE`. Any range of hashes gets its fraction of any run of records."""

FILE_START = SplitterState()

IMBALANCE = Fraction(1, 20)
"""A boundary between ranks moves to the edge of a file if that changes a rank's bytes by no more than this."""


@dataclass(frozen=True)
class FileSlice:
    """A file, or one rank's records in it. At most one of `records`, `hash_range` and `byte_range` is set."""

    info: FileInfo
    records: range | None = None
    """Selects records by number, where the file's count is known."""
    hash_range: tuple[int, int] | None = None
    """Selects records by the hash of their number, where it is not. Of an indexed file, that fraction of its rows."""
    byte_range: tuple[int, int] | None = None
    """Selects the records that start within these bytes, for formats that can find a record from any offset."""
    start: SplitterState = FILE_START
    stop_offset: int | None = None
    """With `start`, the bytes that hold `records`, if an index gave them."""
    count: int | None = None
    """The number of records in the whole file, where a dataset's metadata gives it."""

    @property
    def last_ordinal(self) -> float:
        """Where reading may stop. The end of a file with a stated count is read too, or a surplus would be lost."""
        return math.inf if self.records is None else self.records.stop + (self.records.stop == self.count)

    @property
    def size(self) -> int:
        """In records if they were counted, and otherwise in bytes."""
        if self.records is not None:
            return len(self.records)
        if self.byte_range:
            return self.byte_range[1] - self.byte_range[0]
        low, high = self.hash_range or (0, HASH_SPACE)
        return max(1, max(1, self.info.size or 0) * (high - low) // HASH_SPACE)

    def slice(self, low: Fraction, high: Fraction) -> "FileSlice":
        """The part between two fractions of this slice."""

        def between(start: int, stop: int) -> tuple[int, int]:
            return start + int((stop - start) * low), start + int((stop - start) * high)

        if self.records is not None:
            return replace(self, records=range(*between(self.records.start, self.records.stop)))
        if self.byte_range:
            return replace(self, byte_range=between(*self.byte_range))
        return replace(self, hash_range=between(*(self.hash_range or (0, HASH_SPACE))))

    def rows_of(self, count: int) -> range:
        """The rows that it selects of an indexed file, which has `count`."""
        if self.records is None:
            return range(*(count * bound // HASH_SPACE for bound in self.hash_range or (0, HASH_SPACE)))
        if self.records.stop > count or self.count not in (None, count):
            raise self.length_error(count)
        return self.records

    def rows_of_broken(self, intact: int) -> range:
        """As `rows_of`, for a file that has `intact` rows, and then one that stands for all the others."""
        if self.records is None:
            return self.rows_of(intact + 1)
        if self.count is not None and intact > self.count:
            raise self.length_error(intact)
        return self.records if self.last_ordinal <= intact else range(min(self.records.start, intact), intact + 1)

    def length_error(self, found: int) -> IndexMismatchError:
        problem = f"ends after {found} records, which is fewer than its index or its dataset's metadata says"
        if self.count is not None and found > self.count:
            problem, found = f"has more than the {self.count} records that its dataset's metadata says", self.count
        advice = "Restore the file, or make those again."
        return IndexMismatchError(f"{self.info.name} {problem}. {advice}", url=self.info.name, record=found)

    def select(self, items: Items, ordinal: int) -> Items:
        """The `items` that belong to this slice. The first of them is the file's element number `ordinal`."""
        if self.records is not None:
            start, stop = (min(max(0, at - ordinal), len(items)) for at in (self.records.start, self.records.stop))
            return items.slice(start, stop)
        if self.hash_range:
            numbers = np.arange(ordinal, ordinal + len(items), dtype=np.uint64)
            hashes = numbers * np.uint64(GOLDEN_STEP) % np.uint64(HASH_SPACE)
            return items.take(np.flatnonzero((self.hash_range[0] <= hashes) & (hashes < self.hash_range[1]))).compact()
        return items


@dataclass(frozen=True, eq=False)
class FileSlices(Sequence[FileSlice]):
    """Slices of the files at `rows` of a table. Nearly all are whole files, and those are made only when asked for."""

    table: FileTable
    rows: Indices
    sizes: Indices
    """The `FileSlice.size` of each whole file of the table."""
    is_counted: bool
    hides_sizes: bool
    parts: dict[int, FileSlice]
    """The slices that are not whole files, by their index."""
    is_stated: bool = False
    """Whether the counts are from a dataset's metadata, so that the files must be checked against them."""

    @classmethod
    def of(cls, table: FileTable, counts: list[int] | None = None, *, hides_sizes: bool = False) -> "FileSlices":
        sizes = np.ones(len(table), np.int64) if hides_sizes else np.maximum(table.sizes(), 1)
        sizes = sizes if counts is None else np.array(counts, np.int64)
        return cls(table, np.arange(len(table)), sizes, counts is not None, hides_sizes, {})

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> FileSlice:  # type: ignore[override]
        if part := self.parts.get(range(len(self))[index]):
            return part
        info = self.table[row := int(self.rows[index])]
        info = replace(info, size=None) if self.hides_sizes else info
        count = int(self.sizes[row])
        return FileSlice(info, range(count) if self.is_counted else None, count=count if self.is_stated else None)

    def at(self, indices: Indices) -> "FileSlices":
        """The slices at `indices`."""
        kept = np.flatnonzero(np.isin(indices, list(self.parts))).tolist() if self.parts else ()
        return replace(self, rows=self.rows[indices], parts={index: self.parts[int(indices[index])] for index in kept})

    def edges(self) -> Sequence[int]:
        """Where each starts, and the last ends, when they are laid end to end."""
        sizes = self.sizes[self.rows]
        sizes[list(self.parts)] = [file.size for file in self.parts.values()]
        return np.concatenate([[0], np.cumsum(sizes)]).data


def assign_files(files: FileSlices, shards: Sequence[ShardSpec]) -> FileSlices:
    """The slices of `files` that are in the last of `shards`, each of which is taken from the one before."""
    for shard in shards:
        edges = files.edges()
        spans = _even_spans(edges[-1], shard) if shard.even else [_span_by_size(files, edges, shard)]
        files = within(files, spans)
    return files


def within(files: FileSlices, spans: Sequence[tuple[Fraction | int, Fraction | int]]) -> FileSlices:
    """The slices that lie in each of `spans`, when `files` are laid end to end."""
    rows, parts, edges = files.rows[:0], dict[int, FileSlice](), files.edges()
    for low, high in spans:
        indices, sliced = _between(files, edges, Fraction(low), Fraction(high))
        parts |= {len(rows) + int(np.searchsorted(indices, index)): file for index, file in sliced.items()}
        rows = np.concatenate([rows, files.rows[indices]])
    return replace(files, rows=rows, parts=parts)


def bound_of(row: int, count: int) -> int:
    """The end of a `hash_range` at `row` of an indexed file."""
    return -(-row * HASH_SPACE // count)


def _span_by_size(files: FileSlices, edges: Sequence[int], shard: ShardSpec) -> tuple[Fraction, Fraction]:
    length = Fraction(edges[-1], shard.world_size)

    def boundary(rank: int) -> Fraction:
        at = length * rank
        if shard.rebatches and files and files.is_counted:
            return at  # Workers under an even split must make the same number of batches on every rank.
        index = bisect_left(edges, math.ceil(at))
        before, after = Fraction(edges[max(0, index - 1)]), Fraction(edges[index])
        nearest = before if at - before < after - at else after
        return nearest if abs(nearest - at) <= length * IMBALANCE else at

    return boundary(shard.rank), boundary(shard.rank + 1)


def _even_spans(total: int, shard: ShardSpec) -> list[tuple[int, int]]:
    """The same number of records for every rank. Padding wraps round to the first records."""
    count = shard.length_of(total)
    start = shard.rank * count % max(1, total)
    return [(start, min(total, start + count)), (0, start + count - total)]


def _between(
    files: FileSlices, edges: Sequence[int], low: Fraction, high: Fraction
) -> tuple[Indices, dict[int, FileSlice]]:
    """The indices of the files that reach between `low` and `high`, and the slices of those that are not whole."""
    first, stop = max(0, bisect_right(edges, low) - 1), min(len(files), bisect_left(edges, high))
    if low >= high or first >= stop:
        return np.empty(0, np.int64), {}
    parts = {index: file for index, file in files.parts.items() if first <= index < stop and file.size}
    for index in {first, stop - 1}:
        start, size = edges[index], edges[index + 1] - edges[index]
        if start < low or high < start + size:
            parts[index] = files[index].slice(
                max((low - start) / size, Fraction(0)), min((high - start) / size, Fraction(1))
            )
    return first + np.flatnonzero(np.diff(edges[first : stop + 1])), parts
