"""The offset of every block of records. The files are laid end to end, so one array locates them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiorecords.storage.source import FileInfo
from aiorecords.values.composite import Indices


class Location(NamedTuple):
    """The block that holds a record."""

    file: int
    offset: int
    size: int
    first: int
    """The number of the block's first record in its file."""
    records: int
    position: int
    """Of the record among them."""


@dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    """For files that are nothing but blocks of one record each, which takes 8 bytes a record.

    Pickles and cache keys of a `TFRecordSource` hold this class's name and fields, so they never change.
    """

    files: list[FileInfo]
    """Each with the version that its index was checked against."""
    firsts: Indices
    """The number of each file's first block."""
    edges: Indices
    """Block `i` is the bytes from `edges[i]` to `edges[i + 1]`."""
    is_local: bool

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def block_count(self) -> int:
        return len(self.edges) - 1

    @property
    def nbytes(self) -> int:
        return int(self.edges[-1])

    @property
    def frame_bytes(self) -> int:
        """The memory that all the records would take once they are fetched."""
        return self.nbytes

    def frame_sizes(self, numbers: Indices) -> Indices:
        return self.edges[numbers + 1] - self.edges[numbers]

    def blocks_of(self, numbers: Indices) -> Indices:
        return numbers

    def first_records(self, blocks: Indices) -> Indices:
        return blocks

    def bases(self, files: Indices) -> Indices:
        """Where byte 0 of each of `files` lies among the `edges`."""
        return self.edges[self.firsts[files]]

    def locate(self, number: int) -> Location:
        """As the other methods, for one record, at a fraction of their cost."""
        file = int(self.firsts.searchsorted(number, "right")) - 1
        first, start = self.firsts.item(file), self.edges.item(number)
        return Location(file, start - self.edges.item(first), self.edges.item(number + 1) - start, number - first, 1, 0)


@dataclass(frozen=True, eq=False, repr=False)
class BlockCatalog(Catalog):
    """For blocks that may be compressed, hold several records and follow a header. Pickles and keys hold it too."""

    starts: Indices
    """The offset of each file's first block."""
    mean_sizes: NDArray[np.uint32]
    """Of the decoded records of each block."""
    decoded_bytes: int
    rows: Indices | None
    """The number of each block's first record, and then the total. None if every block has one record."""

    def __len__(self) -> int:
        return self.block_count if self.rows is None else int(self.rows[-1])

    @property
    def frame_bytes(self) -> int:
        return self.decoded_bytes

    def frame_sizes(self, numbers: Indices) -> Indices:
        return self.mean_sizes[self.blocks_of(numbers)].astype(np.int64)

    def blocks_of(self, numbers: Indices) -> Indices:
        return numbers if self.rows is None else self.rows.searchsorted(numbers, "right") - 1

    def first_records(self, blocks: Indices) -> Indices:
        return blocks if self.rows is None else self.rows[blocks]

    def bases(self, files: Indices) -> Indices:
        return super().bases(files) - self.starts[files]

    def locate(self, number: int) -> Location:
        rows = self.rows
        block = number if rows is None else int(rows.searchsorted(number, "right")) - 1
        file, offset, size, first, records, position = super().locate(block)
        if rows is not None:
            start = rows.item(block)
            first, records, position = start - rows.item(block - first), rows.item(block + 1) - start, number - start
        return Location(file, offset + self.starts.item(file), size, first, records, position)


def end_to_end(runs: Sequence[Indices]) -> tuple[Indices, Indices]:
    """Each file's boundaries, shifted to start where those before end, and the index of each file's first."""
    firsts = np.cumsum([0, *(len(run) - 1 for run in runs)])
    joined = np.zeros(firsts[-1] + 1, np.int64)
    for first, run in zip(firsts.tolist(), runs, strict=False):
        joined[first : first + len(run)] = run + (joined[first] - run[0])
    return joined, firsts[:-1]
