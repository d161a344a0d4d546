"""A Parquet file's row groups as blocks: the byte ranges of the wanted columns, and their decoding."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from aiorecords.errors import CorruptRecordError, DataError, ParseError
from aiorecords.formats.indexed import BlockIndex, Lost, StoredFile
from aiorecords.formats.parquet.footer import DECODE_ERRORS, cause_of, read_footer
from aiorecords.formats.parquet.values import to_column
from aiorecords.formats.records import record_error
from aiorecords.values.items import Columns, Items

BATCH_BYTES = 4 << 20
FIRST_BATCH_ROWS, MAX_BATCH_ROWS = 64, 32 << 10
"""Sizes in the footer do not bound a batch, since a dictionary or a run may stand for any number of long values."""
BUFFER_BYTES = 1 << 20


class RowGroups(BlockIndex):
    def __init__(self, file: StoredFile, columns: Sequence[str] | None, constants: Mapping[str, object]) -> None:
        """`constants` are columns that the file's path gives, unless the file has them itself."""
        self._name = file.name
        self._metadata, counts = read_footer(file)
        try:
            stored = self._metadata.schema.to_arrow_schema().names
            paths = [self._metadata.schema.column(leaf).path for leaf in range(self._metadata.num_columns)]
            self._constants = {key: value for key, value in constants.items() if key not in stored}
            self._names = list(columns or [*stored, *self._constants])
            self._stored = [name for name in self._names if name not in self._constants]
            prefixes = self._checked_prefixes(stored, paths)
            leaves = [leaf for leaf, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
            self._chunks = [self._column_chunks(group, leaves, file.size) for group in range(len(counts))]
        except DECODE_ERRORS as error:
            raise CorruptRecordError(
                f"{file.name}: its footer is corrupt ({cause_of(error)}).", url=file.name
            ) from None
        self.rows = np.cumsum([0, *counts])
        self.edges = np.cumsum([0, *(sum(map(len, chunks)) for chunks in self._chunks)])

    def ranges(self, blocks: range) -> list[range]:
        return [chunk for group in blocks for chunk in self._chunks[group]]

    def decode(self, blocks: range, file: StoredFile) -> Iterator[Items | Lost]:
        for group in blocks:
            row, stop = self.rows[group : group + 2].tolist()
            problem = "it has another number of rows than the footer says"
            try:
                for items in self._batches(group, file, stop - row):
                    if row + len(items) > stop:
                        break
                    row += len(items)
                    yield items
            except DECODE_ERRORS as error:
                problem = cause_of(error)
            if row < stop:
                offset = min((chunk.start for chunk in self._chunks[group]), default=0)
                problem = f"row group {group}, which starts there, is corrupt ({problem}). Copy the file again."
                yield Lost(stop - row, record_error(CorruptRecordError, self._name, row, offset, problem))

    def _batches(self, group: int, file: StoredFile, count: int) -> Iterator[Columns]:
        if not self._stored:
            yield from (self._columns({}, min(MAX_BATCH_ROWS, count - at)) for at in range(0, count, MAX_BATCH_ROWS))
            return
        options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
        parquet, size = pq.ParquetFile(_SeekableFile(file), metadata=self._metadata, **options), FIRST_BATCH_ROWS
        # On pyarrow's own threads, a half-read Python file can abort the process at exit.
        for batch in parquet.iter_batches(size, [group], self._stored, use_threads=False):
            fitting = BATCH_BYTES * len(batch) // max(1, batch.get_total_buffer_size())
            parquet.reader.set_batch_size(size := max(1, min(fitting, 32 * size, MAX_BATCH_ROWS)))
            yield self._columns(dict(zip(batch.schema.names, map(to_column, batch.columns), strict=True)), len(batch))

    def _columns(self, arrays: dict[str, Any], count: int) -> Columns:
        for name in self._constants.keys() & self._names:
            value = self._constants[name]
            arrays[name] = np.full(count, value, np.int64 if isinstance(value, int) else object)
        tops = (name if name in arrays else name.partition(".")[0] for name in self._names)
        return Columns({name: arrays[name] for name in tops}, count)

    def _checked_prefixes(self, stored: list[str], paths: list[str]) -> tuple[str, ...]:
        """What the paths of the wanted leaves start with."""
        for name in self._stored:
            if stored.count(name) > 1:
                raise self._error(f"it has two columns named {name!r}. Rename one, or pass columns= without it.")
            if name not in stored and not any(f"{path}.".startswith(f"{name}.") for path in paths):
                raise self._error(f"it has no column {name!r}. Its columns are {[*stored, *self._constants][:50]}.")
        return tuple(f"{name}." for name in self._stored)

    def _column_chunks(self, group: int, leaves: list[int], size: int) -> list[range]:
        chunks, columns = [], self._metadata.row_group(group)
        for column in map(columns.column, leaves):
            # An offset of 0 means that there is no such page.
            start = min(filter(None, [column.dictionary_page_offset, column.data_page_offset]), default=0)
            chunks.append(range(max(0, start), min(size, start + column.total_compressed_size)))
        return chunks

    def _error(self, problem: str) -> DataError:
        return ParseError(f"{self._name}: {problem}", url=self._name)


class _SeekableFile(io.RawIOBase):
    def __init__(self, file: StoredFile) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        data = self._file.read(self._position, self._position + size)
        self._position += len(data)
        return data
