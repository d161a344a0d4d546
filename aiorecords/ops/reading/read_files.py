"""Files as elements: their names, and their whole contents."""

from time import perf_counter
from typing import Any

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS, Chunk, Position, Stage
from aiorecords.engine.plan import Length, Part, Plan, Unary, call, operator
from aiorecords.engine.scope import Scope
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.compression.streams import HEAD_BYTES
from aiorecords.formats.compression.wrappers import compression_by_magic
from aiorecords.ops.execution.tasks import Done, Runner
from aiorecords.ops.ignore_errors import SkipCounter
from aiorecords.ops.map import paced_stage
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.file_reader import inflate_head
from aiorecords.runtime.requests import max_files
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import check_path, describe_paths, redact
from aiorecords.storage.source import FileInfo
from aiorecords.values.items import Items, Objects


@operator
class ListFiles(Plan):
    name = "list_files"
    paths: tuple[str, ...]
    access: Access
    draws: Draws | None
    """Set if the files are shuffled."""
    gives_details: bool = False
    """Gives `FileInfo` in place of URLs, so that a reader need not ask again."""

    @property
    def randomness(self) -> Draws | None:
        return self.draws

    @property
    def reshuffles(self) -> bool:
        return bool(self.draws)

    def identity(self) -> str:
        return call(self.name, shuffle=bool(self.draws), seed=self.draws.seed if self.draws else None)

    def describe(self) -> str:
        return self.identity().replace("(", f"({describe_paths(self.paths)}, ", 1).replace(", )", ")")

    async def data(self, scope: Scope) -> object:
        return await self.access.listed_versions(scope, self.paths)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        if position[0]:
            listing.check(scope, position[0])
        files = listing.files
        if self.draws:
            key = self.random_key(scope, self.draws, scope.setting.epoch)
            files = [files[index] for index in hashing.permutation(key, len(files)).tolist()]
        for start in range(position[1], len(files), MAX_CHUNK_ELEMENTS):
            run = files[start : start + MAX_CHUNK_ELEMENTS]
            yield Chunk(Objects(run if self.gives_details else [info.url for info in run]), listing.fingerprint, start)


@operator
class ReadFiles(Unary):
    name = "read_files"
    advice = "Pass cache_dir= for later epochs, or pack the files into TFRecord shards."
    access: Access
    compression: str
    max_file_bytes: int
    skips_damage: bool
    max_skips: int | None
    ordered: bool

    @property
    def is_ordered(self) -> bool:
        return self.ordered

    @property
    def can_leave_gaps(self) -> bool:
        return not self.skips_damage

    def identity(self) -> str:
        compression = self.compression != "auto" and self.compression
        return call(self.name, compression=compression, on_error=self.skips_damage and "skip")

    def length(self, may_read: bool) -> Length:
        return None if self.skips_damage else self.source.length(may_read)

    def commutes_with(self, part: Part) -> bool:
        return not (self.skips_damage and part.even)

    def stage(self, scope: Scope, position: Position) -> Stage:
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_damage else None
        return paced_stage(scope, self.source, position, _Fetching(self), ordered=self.ordered, on_skip=on_skip)


def file_at(path: Any) -> FileInfo:
    url = check_path(path.decode(errors="surrogateescape") if isinstance(path, bytes) else path)
    return FileInfo(url, redact(url))


class _Fetching(Runner):
    is_sized_by_user = False
    guessed_bytes = 1 << 20

    def __init__(self, plan: ReadFiles) -> None:
        self.width = max_files() // 2  # Twice the width is in flight.
        self._plan = plan

    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        started, files = perf_counter(), []
        try:
            for path in items.tolist():
                files.append(await self._read(scope, path))
        except Exception as error:
            return Done(Objects(files), len(files), error, perf_counter() - started)
        return Done(Objects(files), len(files), None, perf_counter() - started)

    async def _read(self, scope: Scope, path: Any) -> dict[str, Any]:
        plan = self._plan
        path = path if isinstance(path, FileInfo) else file_at(path)
        is_too_long = (path.size or 0) > plan.max_file_bytes
        data = b"" if is_too_long else await read_whole(plan.access.open(scope, path), plan.max_file_bytes + 1)
        is_too_long |= len(data) > plan.max_file_bytes
        is_packed = (
            compression_by_magic(data[:HEAD_BYTES]) if plan.compression == "auto" else plan.compression != "none"
        )
        if is_packed and not is_too_long:
            data, is_cut = await scope.work(
                inflate_head, data, path.name, plan.compression, None, plan.max_file_bytes, True
            )
            is_too_long |= is_cut
        if is_too_long:
            message = f"{path.name} holds more than max_file_bytes={plan.max_file_bytes}. Raise that limit to read it."
            raise CorruptRecordError(message, url=path.name)
        return {"path": path.name, "data": data}
