"""Indexed formats whose blocks decode to packed records from their own bytes, so that any of them decode together.

Such a format says where its blocks lie and how they decode. It can then be read in order and by record number.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiorecords.errors import CorruptRecordError, DataError
from aiorecords.formats.indexed import BlockIndex, IndexedFormat, Lost, StoredFile
from aiorecords.formats.records import (
    BUFFER,
    LENGTH,
    NUMBER,
    OFFSET,
    ORIGIN,
    START,
    TABLE_WIDTH,
    Records,
    origin_id,
    record_error,
)
from aiorecords.values.composite import Indices


class Undecodable(NamedTuple):
    """Stands for `rows` records of one block. `problem` says why, and what to do."""

    rows: int
    problem: str


class RecordBlocksFormat(IndexedFormat):
    has_records = True

    @abstractmethod
    def index(self, file: StoredFile) -> "RecordBlocks": ...

    @abstractmethod
    def decode_blocks(self, blocks: Records, counts: Indices) -> Iterator[Records | Undecodable]:
        """All the records of `blocks`, which hold `counts` of them, in runs of a few MiB or of one block.

        Each of `blocks` is a block's stored bytes, with its file, its first record's number and its offset.
        """

    def decode_single(self, block: memoryview, table: Indices) -> bytes | None:
        """A shortcut for one block of one record, whose row is `table`. None leaves it to `decode_blocks`."""
        return None


@dataclass(eq=False)
class RecordBlocks(BlockIndex):
    form: RecordBlocksFormat
    rows: Indices
    edges: Indices
    decoded_bytes: Indices
    """Of each block."""
    error: DataError | None = None

    def ending_in(self, error: DataError) -> "RecordBlocks":
        """These blocks, and then `error`, so that a reader reports it in its place."""
        rows, edges = np.append(self.rows, len(self) + 1), np.append(self.edges, self.edges[-1])
        return RecordBlocks(self.form, rows, edges, np.append(self.decoded_bytes, 0), error)

    def decode(self, blocks: range, file: StoredFile) -> Iterator[Records | Lost]:
        if self.error and blocks.stop == len(self.decoded_bytes):
            yield from self.decode(blocks[:-1], file)
            yield Lost(1, self.error)
            return
        rows, edges = self.rows[blocks.start : blocks.stop + 1], self.edges[blocks.start : blocks.stop + 1]
        table = np.empty((len(blocks), TABLE_WIDTH), np.int64)
        table[:, BUFFER], table[:, START], table[:, LENGTH] = 0, edges[:-1] - edges[0], np.diff(edges)
        table[:, ORIGIN], table[:, NUMBER], table[:, OFFSET] = origin_id(file.name), rows[:-1], edges[:-1]
        row = int(rows[0])
        for part in self.form.decode_blocks(Records((file.read(edges[0], edges[-1]),), table), np.diff(rows)):
            if isinstance(part, Undecodable):
                offset = int(edges[rows.searchsorted(row, "right") - 1])
                yield Lost(part.rows, record_error(CorruptRecordError, file.name, row, offset, part.problem))
            else:
                yield part
            row += part.rows if isinstance(part, Undecodable) else len(part)
