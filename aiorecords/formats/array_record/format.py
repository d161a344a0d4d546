"""The format of `read_array_record`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aiorecords.arguments import validate_count
from aiorecords.calls import Call
from aiorecords.errors import CorruptRecordError, DataError
from aiorecords.formats.array_record.chunks import chunk_limit, decode_chunks, decode_single, too_large
from aiorecords.formats.array_record.footer import read_chunk_list
from aiorecords.formats.array_record.headers import BLOCK_BYTES
from aiorecords.formats.array_record.salvage import intact_chunks
from aiorecords.formats.indexed import StoredFile
from aiorecords.formats.record_blocks import RecordBlocks, RecordBlocksFormat, Undecodable
from aiorecords.formats.records import Records, record_error
from aiorecords.formats.tfrecord.framing import MAX_RECORD_BYTES
from aiorecords.values.composite import Indices


@dataclass(frozen=True)
class ArrayRecordFormat(RecordBlocksFormat):
    name = "read_array_record"
    tail_bytes = 3 * BLOCK_BYTES
    max_record_bytes: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        validate_count(self, "max_record_bytes", least=1)

    def identity(self) -> Call:
        return Call.of(self.name, max_record_bytes=self.max_record_bytes != MAX_RECORD_BYTES and self.max_record_bytes)

    def count(self, file: StoredFile) -> int:
        if isinstance(found := read_chunk_list(file), DataError):
            raise found
        return int(found.rows[-1])

    def index(self, file: StoredFile) -> RecordBlocks:
        found = read_chunk_list(file)
        rows, edges, decoded_bytes = intact_chunks(file) if isinstance(found, DataError) else found
        # A chunk is fetched before its header is read, so its stored size needs a limit of its own.
        for at in np.flatnonzero(np.diff(edges) // 2 > chunk_limit(self.max_record_bytes))[:1].tolist():
            problem = too_large(rows[at + 1] - rows[at], self.max_record_bytes)
            raise record_error(CorruptRecordError, file.name, int(rows[at]), int(edges[at]), problem)
        blocks = RecordBlocks(self, rows, edges, decoded_bytes)
        return blocks.ending_in(found) if isinstance(found, DataError) else blocks

    def decode_blocks(self, blocks: Records, counts: Indices) -> Iterator[Records | Undecodable]:
        return decode_chunks(blocks, counts, self.max_record_bytes)

    def decode_single(self, block: memoryview, table: Indices) -> bytes | None:
        return decode_single(block, table, self.max_record_bytes)
