"""The Parquet form of a TFDS shard: serialized Examples in one column, given as records that know their origin."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from aiorecords.calls import Call
from aiorecords.errors import ParseError
from aiorecords.formats.indexed import BlockIndex, IndexedFormat, Lost, StoredFile
from aiorecords.formats.parquet.format import ParquetFormat
from aiorecords.formats.records import NUMBER, OFFSET, ORIGIN, Records, origin_id, record_error
from aiorecords.values.items import Items

COLUMN = "data"


@dataclass(frozen=True)
class ExampleColumnFormat(IndexedFormat):
    name = "read_tfds"
    tail_bytes = ParquetFormat.tail_bytes
    table: ParquetFormat

    def identity(self) -> Call:
        return Call(self.name)

    def index(self, file: StoredFile) -> BlockIndex:
        return _ExampleBlocks(self.table.index(file))


class _ExampleBlocks(BlockIndex):
    def __init__(self, groups: BlockIndex) -> None:
        self.rows, self.edges = groups.rows, groups.edges
        self._groups = groups

    def ranges(self, blocks: range) -> list[range]:
        return self._groups.ranges(blocks)

    def decode(self, blocks: range, file: StoredFile) -> Iterator[Items | Lost]:
        for group in (range(block, block + 1) for block in blocks):
            number, offset = int(self.rows[group.start]), min((part.start for part in self.ranges(group)), default=0)
            for rows in self._groups.decode(group, file):
                if isinstance(rows, Lost):
                    yield rows
                    number += rows.rows
                    continue
                yield from _runs([row[COLUMN] for row in rows.tolist()], file.name, number, offset)
                number += len(rows)


def _runs(values: list[object], name: str, first: int, offset: int) -> Iterator[Records | Lost]:
    for is_bytes, group in groupby(values, lambda value: isinstance(value, bytes)):
        run: list[Any] = list(group)
        if is_bytes:
            records = Records.of(run)
            records.table[:, [ORIGIN, OFFSET]] = origin_id(name), offset
            records.table[:, NUMBER] = np.arange(first, first + len(run))
            yield records
        else:
            yield Lost(len(run), record_error(ParseError, name, first, offset, f"{COLUMN!r} holds no bytes there."))
        first += len(run)
