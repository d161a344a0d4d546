"""A Parquet file's row groups as blocks: the byte ranges of the wanted columns, and their decoding."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from aiorecords.errors import CorruptRecordError, DataError, ParseError
from aiorecords.formats.indexed import BlockIndex, Lost, StoredFile
from aiorecords.formats.parquet.footer import DECODE_ERRORS, cause_of, corrupt_footer, read_footer
from aiorecords.formats.parquet.values import to_column
from aiorecords.formats.records import record_error
from aiorecords.values.items import Columns, Items

BATCH_BYTES = 4 << 20
FIRST_BATCH_ROWS, MAX_BATCH_ROWS = 64, 32 << 10
"""Sizes in the footer do not bound a batch, since a dictionary or a run may stand for any number of long values."""
BUFFER_BYTES = 1 << 20
"""A column chunk longer than this is read a page at a time."""


class RowGroups(BlockIndex):
    def __init__(self, file: StoredFile, columns: Sequence[str] | None, constants: Mapping[str, object]) -> None:
        """`constants` are columns that the file's path gives, unless the file has them itself."""
        self._name = file.name
        self._metadata, counts = read_footer(file)
        try:
            schema = self._metadata.schema
            stored, leaves = schema.to_arrow_schema().names, list(map(schema.column, range(len(schema))))
            constants = {key: value for key, value in constants.items() if key not in stored}
            known = [*stored, *constants]
            self._keys = [self._key_of(name, known, leaves) for name in columns or known]
            self._constants = {key: value for key, value in constants.items() if key in self._keys}
            self._stored = [name for name in columns or stored if name not in constants]
            prefixes = tuple(f"{name}." for name in self._stored)
            wanted = {at: leaf for at, leaf in enumerate(leaves) if f"{leaf.path}.".startswith(prefixes)}
            self._is_flat = not any(leaf.max_repetition_level or _is_bytes(leaf) for leaf in wanted.values())
            self._leaves = list(wanted)
            self._chunks = [[_extent(each, file.size) for each in self._columns_in(at)] for at in range(len(counts))]
        except DECODE_ERRORS as error:
            raise corrupt_footer(file, error) from None
        self.rows = np.cumsum([0, *counts])
        self.edges = np.cumsum([0, *(sum(map(len, chunks)) for chunks in self._chunks)])

    def ranges(self, blocks: range) -> list[range]:
        return [chunk for group in blocks for chunk in self._chunks[group]]

    def decode(self, blocks: range, file: StoredFile) -> Iterator[Items | Lost]:
        for group in blocks:
            row, stop = self.rows[group : group + 2].tolist()
            problem = "it has another number of rows than the footer says"
            try:
                for arrays, count in self._batches(group, file, stop - row):
                    if row + count > stop:
                        break
                    row += count
                    for key, value in self._constants.items():
                        arrays[key] = np.full(count, value, np.int64 if isinstance(value, int) else object)
                    yield Columns({key: arrays[key] for key in self._keys}, count)
            except DECODE_ERRORS as error:
                problem = cause_of(error)
            if row < stop:
                offset = min((chunk.start for chunk in self._chunks[group]), default=0)
                problem = f"row group {group}, which starts there, is corrupt ({problem}). Copy the file again."
                yield Lost(stop - row, record_error(CorruptRecordError, self._name, row, offset, problem))

    def _batches(self, group: int, file: StoredFile, count: int) -> Iterator[tuple[dict[str, Any], int]]:
        if not self._stored or not count:
            yield from (({}, min(MAX_BATCH_ROWS, count - at)) for at in range(0, count, MAX_BATCH_ROWS))
            return
        nbytes = sum(column.total_uncompressed_size for column in self._columns_in(group))
        most = max(1, min(MAX_BATCH_ROWS, BATCH_BYTES * count // max(nbytes, 8 * count * len(self._leaves))))
        size = most if self._is_flat else min(most, FIRST_BATCH_ROWS)
        parquet = pq.ParquetFile(
            _SeekableFile(file),
            metadata=self._metadata,
            buffer_size=BUFFER_BYTES * (max(map(len, self._chunks[group])) > BUFFER_BYTES),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        # On pyarrow's own threads, a half-read Python file can abort the process at exit.
        for batch in parquet.iter_batches(size, [group], self._stored, use_threads=False):
            if not self._is_flat:
                fitting = BATCH_BYTES * len(batch) // max(1, batch.get_total_buffer_size())
                parquet.reader.set_batch_size(size := max(1, min(fitting, 32 * size, most)))
            yield dict(zip(batch.schema.names, map(to_column, batch.columns), strict=True)), len(batch)

    def _columns_in(self, group: int) -> Iterator[Any]:
        return map(self._metadata.row_group(group).column, self._leaves)

    def _key_of(self, name: str, known: list[str], leaves: list[Any]) -> str:
        """The column that `name` is, or names a field of."""
        if known.count(name) > 1:
            raise self._error(f"it has two columns named {name!r}. Rename one, or pass columns= without it.")
        if name in known:
            return name
        if not any(f"{leaf.path}.".startswith(f"{name}.") for leaf in leaves) or not (
            key := next((key for key in known if name.startswith(f"{key}.")), None)
        ):
            raise self._error(f"it has no column {name!r}. Its columns are {known[:50]}.")
        return key

    def _error(self, problem: str) -> DataError:
        return ParseError(f"{self._name}: {problem}", url=self._name)


def _is_bytes(leaf: Any) -> bool:
    return bool(leaf.physical_type.endswith("BYTE_ARRAY"))


def _extent(column: Any, size: int) -> range:
    # An offset of 0 means that there is no such page.
    start = min(filter(None, [column.dictionary_page_offset, column.data_page_offset]), default=0)
    return range(max(0, start), min(size, start + column.total_compressed_size))


class _SeekableFile(io.RawIOBase):
    def __init__(self, file: StoredFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        data = self._file.read(self._position, self._position + size)
        self._position += len(data)
        return data
