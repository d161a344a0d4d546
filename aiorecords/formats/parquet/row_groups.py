"""A Parquet file's row groups as blocks: the byte ranges of the wanted columns, and what a corrupt one loses."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from aiorecords.errors import CorruptRecordError, ParseError
from aiorecords.formats.indexed import BlockIndex, Lost, StoredFile
from aiorecords.formats.parquet.decoding import Selection, check_column_chunks, decode_group
from aiorecords.formats.parquet.footer import DECODE_ERRORS, cause_of, corrupt_footer, read_footer
from aiorecords.formats.records import record_error
from aiorecords.values.items import Columns, Items


class RowGroups(BlockIndex):
    def __init__(self, file: StoredFile, columns: Sequence[str] | None, constants: Mapping[str, object]) -> None:
        """`constants` are columns that the file's path gives, unless the file has them itself."""
        self._metadata, counts = read_footer(file)
        try:
            schema = self._metadata.schema
            stored, leaves = Counter(schema.to_arrow_schema().names), list(map(schema.column, range(len(schema))))
            constants = {key: value for key, value in constants.items() if key not in stored}
            self._fields = _fields_by_column(file.name, columns, stored + Counter(constants.keys()), leaves)
            self._constants = {key: value for key, value in constants.items() if key in self._fields}
            self._wanted = _selection({key: names for key, names in self._fields.items() if key in stored}, leaves)
            check_column_chunks(file.size, self._metadata, self._wanted.leaves)
            self._chunks = [
                [_extent(group.column(leaf), file.size) for leaf in self._wanted.leaves]
                for group in map(self._metadata.row_group, range(len(counts)))
            ]
        except DECODE_ERRORS as error:
            raise corrupt_footer(file, cause_of(error)) from None
        self.rows = np.cumsum([0, *counts])
        self.edges = np.cumsum([0, *(sum(map(len, chunks)) for chunks in self._chunks)])

    def ranges(self, blocks: range) -> list[range]:
        return [chunk for group in blocks for chunk in self._chunks[group]]

    def decode(self, blocks: range, file: StoredFile) -> Iterator[Items | Lost]:
        for group in blocks:
            row, stop = self.rows[group : group + 2].tolist()
            problem = "it has another number of rows than the footer says"
            try:
                for arrays, count in decode_group(file, self._metadata, group, self._wanted):
                    if row + count > stop:
                        break
                    row += count
                    for key, value in self._constants.items():
                        arrays[key] = np.full(count, value, np.int64 if isinstance(value, int) else object)
                    yield Columns({key: arrays[key] for key in self._fields}, count)
            except DECODE_ERRORS as error:
                problem = cause_of(error)
            if row < stop:
                offset = min((chunk.start for chunk in self._chunks[group]), default=0)
                problem = f"row group {group}, which starts there, is corrupt ({problem}). Copy the file again."
                yield Lost(stop - row, record_error(CorruptRecordError, file.name, row, offset, problem))


def _fields_by_column(
    file: str, names: Sequence[str] | None, known: Counter[str], leaves: list[Any]
) -> dict[str, list[str]]:
    """Each of `names` under the column that it is, or is a field of."""
    fields: dict[str, list[str]] = {}
    for name in names or known:
        is_field = name not in known and any(name in _prefixes(leaf.path) for leaf in leaves)
        key = next(filter(known.get, _prefixes(name)), name) if is_field else name
        if not known[key]:
            raise ParseError(f"{file}: it has no column {name!r}. Its columns are {list(known)[:50]}.", url=file)
        if known[key] > 1:
            problem = f"it has two columns named {key!r}. Rename one, or pass columns= without it."
            raise ParseError(f"{file}: {problem}", url=file)
        fields.setdefault(key, []).append(name)
    return fields


def _selection(fields: dict[str, list[str]], leaves: list[Any]) -> Selection:
    names = {name for names in fields.values() for name in names}
    wanted = {at: leaf for at, leaf in enumerate(leaves) if names.intersection(_prefixes(leaf.path))}
    varies = any(leaf.max_repetition_level or leaf.physical_type.endswith("BYTE_ARRAY") for leaf in wanted.values())
    return Selection(fields, list(wanted), not varies)


def _prefixes(path: str) -> Iterator[str]:
    return accumulate(path.split("."), "{}.{}".format)


def _extent(chunk: Any, file_size: int) -> range:
    # An offset of 0 means that there is no such page.
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    return range(max(0, start), min(file_size, start + chunk.total_compressed_size))
