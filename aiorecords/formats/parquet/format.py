"""The options of `read_parquet`. pyarrow is slow to import, so that waits for the first file."""

import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from aiorecords.arguments import check_columns
from aiorecords.calls import Call
from aiorecords.errors import MissingExtraError
from aiorecords.formats.indexed import BlockIndex, IndexedFormat, StoredFile
from aiorecords.formats.parquet.hive import folder_of, partition_types, partition_values


@dataclass(frozen=True)
class ParquetFormat(IndexedFormat):
    name = "read_parquet"
    is_loose = True
    tail_bytes = 32 << 10
    columns: tuple[str, ...] | None = None
    partitions: tuple[tuple[str, type], ...] = ()

    @classmethod
    def of(cls, columns: Iterable[str] | None) -> Self:
        if not importlib.util.find_spec("pyarrow"):
            raise MissingExtraError("read_parquet needs pyarrow: pip install 'aiorecords[parquet]'", name="pyarrow")
        return cls(check_columns(columns))

    def identity(self) -> Call:
        return Call.of(self.name, columns=self.columns and list(self.columns))

    def among(self, names: Iterable[str]) -> Self:
        return self if self.partitions else replace(self, partitions=tuple(partition_types(names).items()))

    def count(self, file: StoredFile) -> int:
        from aiorecords.formats.parquet.footer import read_footer

        return sum(read_footer(file)[1])

    def index(self, file: StoredFile) -> BlockIndex:
        from aiorecords.formats.parquet.row_groups import RowGroups

        found = partition_values(folder_of(file.name))
        constants = {key: None if found.get(key) is None else kind(found[key]) for key, kind in self.partitions}
        return RowGroups(file, self.columns, constants)
