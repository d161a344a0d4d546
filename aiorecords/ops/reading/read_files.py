"""`read_files`: each whole file as one element."""

import os
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from aiorecords.engine import Call, Length, Position, Scope, ShardSpec, Stage, Traits, Unary, operator
from aiorecords.engine.skipping import SkipCounter
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.compression.streams import HEAD_BYTES
from aiorecords.formats.compression.wrappers import compression_by_magic
from aiorecords.ops.caching.data_version import DataProbe, FindsData
from aiorecords.ops.execution.sparse_tasks import run_on_needed
from aiorecords.ops.execution.tasks import Runner, TaskResult
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.file_head import decompress_head
from aiorecords.runtime.requests import max_files
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import check_path, redact
from aiorecords.storage.source import FileInfo
from aiorecords.values.items import Items, Objects


@operator
class ReadFiles(Unary, FindsData):
    name = "read_files"
    access: Access
    compression: str
    max_file_bytes: int
    skips_corrupt: bool
    max_skips: int | None
    ordered: bool

    @property
    def traits(self) -> Traits:
        advice = "Pass cache_dir= for later epochs, or pack the files into TFRecord shards."
        return Traits(advice=advice, ordered=self.ordered, forwards_gaps=not self.skips_corrupt)

    def identity(self) -> Call:
        compression = self.compression != "auto" and self.compression
        return Call.of(self.name, compression=compression, on_error=self.skips_corrupt and "skip")

    def length(self, may_read: bool) -> Length:
        return None if self.skips_corrupt else self.source.length(may_read)

    def commutes_with(self, shard: ShardSpec) -> bool:
        return not (self.skips_corrupt and shard.even)

    def stage(self, scope: Scope, position: Position) -> Stage:
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_corrupt else None
        return run_on_needed(scope, self.source, position, _FileRunner(self), ordered=self.ordered, on_skip=on_skip)

    async def found_data(self, probe: DataProbe) -> Sequence[object]:
        paths = [] if self.source.traits.lists_files else await probe.first_elements(self.source)
        files = [_file_at(path) for path in paths if isinstance(path, str | bytes | os.PathLike)]
        return sorted(await self.access.versions(probe.scope, files))


def _file_at(path: Any) -> FileInfo:
    url = check_path(path.decode(errors="surrogateescape") if isinstance(path, bytes) else path)
    return FileInfo(url, redact(url))


class _FileRunner(Runner):
    is_sized_by_user = False
    guessed_bytes = 1 << 20

    def __init__(self, plan: ReadFiles) -> None:
        self.width = max_files() // 2  # Twice the width is in flight.
        self._plan = plan

    async def run(self, scope: Scope, items: Items, ordinal: int) -> TaskResult:
        started, files = perf_counter(), []
        try:
            for path in items.tolist():
                files.append(await self._read(scope, path))
        except Exception as error:
            return TaskResult(Objects(files), len(files), error, perf_counter() - started)
        return TaskResult(Objects(files), len(files), None, perf_counter() - started)

    async def _read(self, scope: Scope, path: Any) -> dict[str, Any]:
        plan = self._plan
        path = path if isinstance(path, FileInfo) else _file_at(path)
        is_too_long = (path.size or 0) > plan.max_file_bytes
        data = b"" if is_too_long else await read_whole(plan.access.open(scope, path), plan.max_file_bytes + 1)
        is_too_long |= len(data) > plan.max_file_bytes
        is_compressed = (
            compression_by_magic(data[:HEAD_BYTES]) if plan.compression == "auto" else plan.compression != "none"
        )
        if is_compressed and not is_too_long:
            data, has_more = await scope.work(
                decompress_head, data, path.name, plan.compression, None, plan.max_file_bytes, True
            )
            is_too_long |= has_more
        if is_too_long:
            message = f"{path.name} holds more than max_file_bytes={plan.max_file_bytes}. Raise that limit to read it."
            raise CorruptRecordError(message, url=path.name)
        return {"path": path.name, "data": data}
