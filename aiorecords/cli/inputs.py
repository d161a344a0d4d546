"""A command's input files. They are listed once, so every read of them sees the same files."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiorecords.cli.options import storage_options
from aiorecords.dataset import Dataset, plan_of
from aiorecords.engine.scope import Scope
from aiorecords.formats.tfrecord.index import index_names
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.listing import Listing
from aiorecords.ops.reading.reader import Reader
from aiorecords.readers import read_tfrecord
from aiorecords.storage.background import run
from aiorecords.storage.names.paths import check_paths
from aiorecords.storage.options import StorageOptions, check_options
from aiorecords.storage.source import FileInfo


@dataclass(frozen=True, eq=False, repr=False)
class _Listed(Access):
    """Gives a reader files that are already listed. Given their names, it would take `a[1]` for a pattern."""

    files: list[FileInfo] = field(default_factory=list)

    async def listing(self, scope: Scope, paths: tuple[str, ...]) -> Listing:
        return Listing(self.files)


@dataclass(frozen=True)
class Inputs:
    files: list[FileInfo]
    storage_options: StorageOptions
    compression: str
    max_record_bytes: int

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        paths, options = check_paths(arguments.paths), check_options(storage_options(arguments))
        files = list(run(options, lambda storage: storage.expand(paths)))
        # A pattern leaves indexes out, but not once the shell has expanded it.
        indexes = {name for info in files for name in index_names(info.url)}
        files = [info for info in files if info.url not in indexes]
        return cls(files, options, arguments.input_compression, arguments.max_record_bytes)

    def only(self, files: list[FileInfo]) -> Self:
        return replace(self, files=files)

    def plan(self, reader: Callable[..., Dataset[Any]], **options: Any) -> Reader:
        plan = plan_of("A command needs", reader(self.files[0].url, compression=self.compression, **options))
        assert isinstance(plan, Reader)
        return replace(plan, access=_Listed(self.storage_options, files=self.files))

    def read(self, reader: Callable[..., Dataset[Any]], **options: Any) -> Dataset[Any]:
        return Dataset(self.plan(reader, **options))

    def records(self, **options: Any) -> Dataset[bytes]:
        return self.read(read_tfrecord, max_record_bytes=self.max_record_bytes, **options)
