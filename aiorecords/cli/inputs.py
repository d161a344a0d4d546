"""A command's input files and their format. They are listed once, so every read of them sees the same files."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiorecords.cli import options
from aiorecords.cli.formats import FORMATS, InputFormat
from aiorecords.cli.recognition import common_format, read_heads
from aiorecords.dataset import Dataset, plan_of
from aiorecords.engine.scope import Scope
from aiorecords.formats.indexed import IndexedFormat
from aiorecords.formats.tfrecord.index import index_names
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.listing import Listing
from aiorecords.ops.reading.reader import Reader
from aiorecords.storage.background import run
from aiorecords.storage.client import Storage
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
    max_record_bytes: int
    format: InputFormat
    options: dict[str, Any]
    """The arguments of the format's reader that the flags give."""

    @classmethod
    def of(cls, arguments: argparse.Namespace, *, is_strict: bool = False, seconds: float | None = None) -> Self:
        """`is_strict` is as for `common_format`. A file that gives nothing in `seconds` goes by its name."""
        paths, access = check_paths(arguments.paths), check_options(options.storage_options(arguments))

        async def find(storage: Storage) -> tuple[list[FileInfo], InputFormat]:
            files = list(await storage.expand(paths))
            # A pattern leaves indexes out, but not once the shell has expanded it.
            indexes = {name for info in files for name in index_names(info.url)}
            files = [info for info in files if info.url not in indexes]
            if arguments.format:
                return files, FORMATS[arguments.format]
            heads = await read_heads(storage, files, arguments.input_compression, seconds)
            return files, common_format(heads, is_strict=is_strict)

        files, form = run(access, find)
        return cls(files, access, arguments.max_record_bytes, form, options.reader_options(arguments, form))

    def only(self, files: list[FileInfo]) -> Self:
        return replace(self, files=files)

    def plan(self, **options: Any) -> Reader:
        plan = plan_of("A command needs", self.format.reader(self.files[0].url, **self.options | options))
        assert isinstance(plan, Reader)
        return replace(plan, access=_Listed(self.storage_options, files=self.files))

    def file_plans(self, **options: Any) -> Iterator[Reader]:
        """A plan for each file."""
        plan = self.plan(**options)
        if isinstance(plan.format, IndexedFormat):
            plan = replace(plan, format=plan.format.among(info.name for info in self.files))
        return (replace(plan, access=_Listed(self.storage_options, files=[info])) for info in self.files)

    def read(self, **options: Any) -> Dataset[Any]:
        return Dataset(self.plan(**options))
