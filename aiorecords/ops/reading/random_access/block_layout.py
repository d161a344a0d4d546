"""Files that list their own blocks of records, such as ArrayRecord's.

A block is decoded as soon as it is fetched, once for all the records that are wanted of it, so a frame is a record.
The frame of one that cannot be decoded holds the reason, and is marked by the complement of its block's offset.
"""

from dataclasses import dataclass

import numpy as np

from aiorecords.calls import Call
from aiorecords.engine import Scope
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.protocols import OnSkip, unless_skipped
from aiorecords.formats.record_blocks import RecordBlocks, RecordBlocksFormat, Undecodable
from aiorecords.formats.records import LENGTH, NUMBER, OFFSET, START, Records
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.indexed.block_indexes import BlockIndexes
from aiorecords.ops.reading.random_access.catalog import BlockCatalog, Catalog, Location, end_to_end
from aiorecords.ops.reading.random_access.layout import RecordLayout
from aiorecords.ops.reading.random_access.ranges import ReadJob
from aiorecords.runtime.requests import max_files
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import map_ordered
from aiorecords.values.composite import Indices
from aiorecords.values.items import Outcome


@dataclass(frozen=True)
class BlockLayout(RecordLayout):
    frame_cost = 32
    form: RecordBlocksFormat

    def identity(self) -> Call:
        return self.form.identity()

    async def catalog(self, scope: Scope, access: Access, files: list[FileInfo], is_local: bool) -> Catalog:
        finder = BlockIndexes(scope, access, self.form)

        async def load(info: FileInfo) -> RecordBlocks:
            index, _ = await finder.load(info)
            assert isinstance(index, RecordBlocks)
            if index.error:
                raise index.error
            return index

        return await scope.work(_joined, files, await map_ordered(load, files, limit=max_files()), is_local)

    def frames(self, catalog: Catalog, job: ReadJob, buffer: memoryview) -> Records:
        firsts = catalog.first_records(job.blocks)
        counts = catalog.first_records(job.blocks + 1) - firsts
        homes = firsts.searchsorted(job.numbers, "right") - 1
        positions = job.numbers - firsts[homes]
        picks = (np.cumsum(counts) - counts)[homes] + positions
        frames, row, low = [], 0, 0
        for part in self.form.decode_blocks(Records((buffer,), job.table), counts):
            size = part.rows if isinstance(part, Undecodable) else len(part)
            high = int(picks.searchsorted(row + size))
            if isinstance(part, Undecodable):
                frames.append(_lost(job.table[homes[low:high]], positions[low:high], part.problem))
            elif high - low == size:
                frames.append(part)
            else:
                frames.append(part.take(picks[low:high] - row).compact())
            row, low = row + size, high
        return frames[0].join(frames[1:])

    def verified(self, frames: Records, on_skip: OnSkip | None) -> Outcome:
        is_intact = frames.table[:, OFFSET] >= 0
        error = None
        for row in np.flatnonzero(~is_intact).tolist():
            lost = frames.take(np.array([row]))
            lost.table[:, OFFSET] = ~lost.table[:, OFFSET]
            if error := unless_skipped(lost.error(CorruptRecordError, 0, lost.tolist()[0].decode()), on_skip):
                is_intact[row:] = False
                break
        return Outcome(frames if is_intact.all() else frames.take(np.flatnonzero(is_intact)), error)

    def record(self, block: memoryview, table: Indices, location: Location) -> bytes:
        if location.records == 1 and (single := self.form.decode_single(block, table)) is not None:
            return single
        row = location.position
        for part in self.form.decode_blocks(Records((block,), table), np.array([location.records], np.int64)):
            size = part.rows if isinstance(part, Undecodable) else len(part)
            if row < size:
                break
            row -= size
        if isinstance(part, Undecodable):
            self.payloads(_lost(table, np.array([location.position]), part.problem))
        assert isinstance(part, Records)
        record: bytes = part.slice(row, row + 1).tolist()[0]
        return record


def _lost(table: Indices, positions: Indices, problem: str) -> Records:
    """The frames of the records at `positions` in the blocks of `table`, which is reused."""
    text = problem.encode()
    table[:, START], table[:, LENGTH], table[:, OFFSET] = 0, len(text), ~table[:, OFFSET]
    table[:, NUMBER] += positions
    return Records((text,), table)


def _joined(files: list[FileInfo], indexes: list[RecordBlocks], is_local: bool) -> BlockCatalog:
    edges, firsts = end_to_end([index.edges for index in indexes])
    rows, _ = end_to_end([index.rows for index in indexes])
    sizes = np.concatenate([index.decoded_bytes for index in indexes])
    mean_sizes = np.minimum(sizes // np.diff(rows), 2**32 - 1).astype(np.uint32)
    starts, total = np.array([index.edges[0] for index in indexes]), int(sizes.sum(dtype=float))
    return BlockCatalog(
        files, firsts, edges, is_local, starts, mean_sizes, total, rows if rows[-1] > len(sizes) else None
    )
