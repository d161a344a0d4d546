"""Turning a set of records into few reads: neighbouring blocks are merged, and the reads are grouped into jobs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aiorecords.formats.records import BUFFER, LENGTH, NUMBER, OFFSET, ORIGIN, START, TABLE_WIDTH, Records, origin_id
from aiorecords.ops.reading.random_access.catalog import Catalog
from aiorecords.values.composite import Indices
from aiorecords.values.items import Items, concat


class MergePolicy(NamedTuple):
    """When reading the bytes between two blocks is cheaper than reading twice."""

    max_gap_bytes: int
    max_waste: int
    """Unwanted bytes for each wanted one."""
    reads_per_job: int


LOCAL = MergePolicy(8 << 10, 63, 8192)
REMOTE = MergePolicy(64 << 10, 7, 256)


def merge_policy(catalog: Catalog) -> MergePolicy:
    return LOCAL if catalog.is_local else REMOTE


class ReadJob(NamedTuple):
    """Reads that together fill one buffer."""

    reads: Indices
    """A row for each: the file, the offset there, and the start and stop in the buffer."""
    table: Indices
    """The wanted blocks in that buffer, each with the number of its first record."""
    blocks: Indices
    numbers: Indices
    """Those blocks and the wanted records, as the catalog numbers them."""

    @property
    def nbytes(self) -> int:
        return int(self.reads[-1, 3])


class ReadPlan:
    """The jobs that read the records `numbers`, each of about `job_bytes`. No block is read twice."""

    def __init__(self, catalog: Catalog, numbers: Indices, job_bytes: int) -> None:
        wanted, self._order = np.unique(numbers, return_inverse=True)
        self.jobs = list(_jobs(catalog, wanted, job_bytes))

    def in_order(self, frames: list[Records]) -> Records:
        """The frames from all the jobs, as they were asked for."""
        joined: Items = concat(frames)
        assert isinstance(joined, Records)
        return joined.take(self._order)


def _jobs(catalog: Catalog, numbers: Indices, job_bytes: int) -> Iterator[ReadJob]:
    policy, homes = merge_policy(catalog), catalog.blocks_of(numbers)
    wanted = homes if len(catalog) == catalog.block_count else np.unique(homes)
    starts, stops = catalog.edges[wanted], catalog.edges[wanted + 1]
    files = np.searchsorted(catalog.firsts, wanted, "right") - 1
    table = np.empty((len(wanted), TABLE_WIDTH), np.int64)
    table[:, BUFFER] = 0
    table[:, LENGTH] = lengths = stops - starts
    table[:, NUMBER] = catalog.first_records(wanted) - catalog.first_records(catalog.firsts[files])
    table[:, OFFSET] = starts - catalog.bases(files)
    heads = np.flatnonzero(np.diff(files, prepend=-1))
    origins = [origin_id(catalog.files[file].name) for file in files[heads].tolist()]
    table[:, ORIGIN] = np.repeat(origins, np.diff(heads, append=len(files)))

    gaps = starts[1:] - stops[:-1]
    may_join = (gaps <= policy.max_gap_bytes) & (files[1:] == files[:-1])
    may_join &= starts[1:] // job_bytes == starts[:-1] // job_bytes
    joins = _smallest(gaps, may_join, policy.max_waste * int(lengths.sum()))
    # Where each block lies if all the reads are laid end to end.
    offsets = np.append(0, np.cumsum(lengths[:-1] + gaps * joins))
    rows = np.flatnonzero(np.append(True, ~joins))
    bounds = np.append(offsets[rows], offsets[-1] + lengths[-1])
    reads = np.stack([files[rows], table[rows, OFFSET], bounds[:-1], bounds[1:]], axis=1)

    groups = bounds[:-1] // job_bytes + np.arange(len(rows)) // policy.reads_per_job
    row_edges = np.append(rows, len(wanted))
    for low, high in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)).tolist(), len(rows)]):
        own = slice(row_edges[low], row_edges[high])
        reads[low:high, 2:] -= bounds[low]
        table[own, START] = offsets[own] - bounds[low]
        first, stop = homes.searchsorted(wanted[own.start]), homes.searchsorted(wanted[own.stop - 1], "right")
        yield ReadJob(reads[low:high], table[own], wanted[own], numbers[first:stop])


def _smallest(gaps: Indices, candidates: np.ndarray, total: int) -> np.ndarray:
    """Of the `candidates` among `gaps`, as many as add up to no more than `total`."""
    if gaps[candidates].sum() <= total:
        return candidates
    ranked = np.flatnonzero(candidates)
    ranked = ranked[np.argsort(gaps[ranked])]
    chosen = np.zeros(len(gaps), bool)
    chosen[ranked[np.cumsum(gaps[ranked]) <= total]] = True
    return chosen
