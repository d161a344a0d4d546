"""One shard's stage: its blocks are inflated and split on a thread, one after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from aiorecords.engine.chunk import CHUNK_BYTES, Chunk, Mark, Stage
from aiorecords.engine.scope import Scope
from aiorecords.errors import CorruptRecordError
from aiorecords.formats.compression.streams import HEAD_BYTES, Decompressor, detect_compression
from aiorecords.formats.protocols import Format, OnSkip, Splitter, SplitterState
from aiorecords.formats.records import record_error
from aiorecords.ops.reading.access import changed_since_checkpoint, version_digest
from aiorecords.ops.reading.block_prefetcher import Download, Extent, ReadAhead
from aiorecords.ops.sharding.files import Shard
from aiorecords.storage.source import Source
from aiorecords.values.items import Objects, Outcome

_NO_DATA = memoryview(b"")


class ShardMark(NamedTuple):
    version: int
    compression: str
    ordinal: int
    """How many of the file's elements come before `place`, whichever rank they belong to."""
    place: SplitterState


@dataclass(frozen=True)
class Unpacking:
    """What all the shards of one reader share."""

    format: Format
    compression: str
    on_skip: OnSkip | None
    chunk_bytes: int = CHUNK_BYTES


class ShardReader:
    def __init__(self, unpacking: Unpacking, shard: Shard, mark: Mark) -> None:
        self._unpacking = unpacking
        self._shard = shard
        self._saved = ShardMark(mark[0], mark[1], mark[2], SplitterState(*mark[3])) if mark else None
        is_uncompressed = shard.byte_range or shard.stop_offset is not None
        self._compression = (
            self._saved.compression if self._saved else "none" if is_uncompressed else unpacking.compression
        )
        self._ordinal = self._saved.ordinal if self._saved else shard.start.number
        self._splitter = self._new_splitter()
        self._stop = shard.byte_range[1] if shard.byte_range else shard.stop_offset
        self._inflater: Decompressor | None = None
        self._inflated_bytes = 0
        self._offset, self._data = 0, _NO_DATA
        """The latest block of the stored file, which is empty at its end."""

    def extent(self, source: Source) -> Extent:
        """What to fetch for it. A compressed file can only be inflated from its start."""
        wanted = self._splitter.wanted_offset
        if wanted is None or self._compression != "none":
            return Extent(source, 0, 0 if wanted is None else None)
        # A splitter that must see a header first will jump, and what lies between is not worth fetching.
        jump = self._saved.place.offset if self._saved else self._shard.byte_range[0] if self._shard.byte_range else 0
        return Extent(source, wanted, wanted if wanted + CHUNK_BYTES < jump else self._stop)

    async def chunks(self, scope: Scope, ahead: ReadAhead, download: Download, reopen: Callable[[], Source]) -> Stage:
        scope.on_close(download.aclose)
        await self._read_block(scope, download)
        version = self._check_version(scope, download.source)
        self._settle_compression()
        while not self._has_all:
            mark = ShardMark(version, self._compression, self._ordinal, self._splitter.state)
            try:
                outcome = await self._step(scope)
            except CorruptRecordError as damage:
                if self._inflater and self._inflater.dropped_output:
                    await download.aclose()
                    download = await self._inflate_again(scope, ahead.begin(Extent(reopen())))
                    continue
                items, error = self._selected(await scope.work(self._splitter.flush))
                if len(items):
                    yield Chunk(items, mark)
                self._end_at_damage(damage, error)
                return
            if outcome is None:
                await self._read_block(scope, download)
                continue
            if len(outcome.items):
                yield Chunk(outcome.items, mark)
            if outcome.error and not self._is_past_own_records:
                raise outcome.error
            if not self._data:
                return
            del outcome
            if not self._inflater and not self._has_all:
                await self._read_wanted_block(scope, download)

    async def _read_block(self, scope: Scope, download: Download) -> None:
        self._data = _NO_DATA  # The last block must not be held during the wait.
        self._offset, self._data = await download.read(scope.meter)
        if self._inflater:
            self._inflater.feed(self._data)

    async def _read_wanted_block(self, scope: Scope, download: Download) -> None:
        if (wanted := self._splitter.wanted_offset or 0) > download.next_offset:
            download.seek(wanted, self._stop)
        await self._read_block(scope, download)

    def _settle_compression(self) -> None:
        if self._compression == "auto":
            self._compression = detect_compression(
                bytes(self._data[:HEAD_BYTES]), self._unpacking.format.is_uncompressed
            )
        if self._compression != "none":
            self._inflater = Decompressor(self._compression, self._name)
            self._inflater.feed(self._data)

    async def _inflate_again(self, scope: Scope, download: Download) -> Download:
        """The fast inflater lost some good output with the bad, so a careful one goes through the file once more."""
        scope.on_close(download.aclose)
        self._inflater, self._inflated_bytes = Decompressor(self._compression, self._name, careful=True), 0
        await self._read_block(scope, download)
        return download

    @property
    def _name(self) -> str:
        return self._shard.info.name

    @property
    def _is_past_own_records(self) -> bool:
        return self._shard.records is not None and self._ordinal >= self._shard.records.stop

    @property
    def _has_all(self) -> bool:
        return self._is_past_own_records or self._splitter.wanted_offset is None

    def _new_splitter(self) -> Splitter:
        form, on_skip, shard = self._unpacking.format, self._unpacking.on_skip, self._shard
        place = self._saved.place if self._saved else None
        if not shard.byte_range:
            return form.splitter(shard.info.name, place or shard.start, on_skip)
        splitter = form.range_splitter(shard.info.name, *shard.byte_range, shard.info.size or 0, place, on_skip)
        assert splitter
        return splitter

    def _check_version(self, scope: Scope, source: Source) -> int:
        version = version_digest(source.info)
        if self._saved and scope.run.check_files and self._saved.version != version:
            raise changed_since_checkpoint(self._name)
        return version

    async def _step(self, scope: Scope) -> Outcome | None:
        """The next elements. None if the inflater needs another block."""
        if self._inflater:
            return await scope.work(self._inflate, self._inflater, not self._data)
        return await scope.work(self._split, self._offset, self._data, nbytes=len(self._data))

    def _inflate(self, inflater: Decompressor, is_last: bool) -> Outcome | None:
        data = inflater.read(self._unpacking.chunk_bytes)
        if not data:
            if not is_last:
                return None
            inflater.finish()
        self._inflated_bytes += len(data)
        return self._split(self._inflated_bytes - len(data), data)

    def _split(self, offset: int, data: memoryview) -> Outcome:
        """The shard's elements in `data`, which lies at `offset`. Empty data is the end of the file."""
        if data:
            data = data[(self._splitter.wanted_offset or 0) - offset :]
            if not data:
                return Outcome(Objects([]))
        return self._selected(self._splitter.feed(data) if data else self._splitter.finish())

    def _selected(self, outcome: Outcome) -> Outcome:
        items, error = outcome
        self._ordinal += len(items)
        return Outcome(self._shard.select(items, self._ordinal - len(items)), error)

    def _end_at_damage(self, damage: CorruptRecordError, earlier_error: BaseException | None) -> None:
        """Nothing after damage in a compressed stream can be trusted, so skipping it ends the file."""
        if self._has_all:
            return
        if earlier_error:
            raise earlier_error from None
        offset, number, _ = self._splitter.state
        error = record_error(
            CorruptRecordError, self._name, number, offset, str(damage).removeprefix(f"{self._name}: ")
        )
        if not self._unpacking.on_skip:
            raise error from None
        self._unpacking.on_skip(error)


def inflate_head(
    data: bytes, name: str, compression: str, form: Format | None, limit: int, is_whole: bool = False
) -> tuple[bytes, bool]:
    """Up to `limit` bytes of a file's content, out of its first stored bytes, and whether any was left over."""
    if compression == "auto":
        compression = detect_compression(data[:HEAD_BYTES], form.is_uncompressed if form else lambda _: False)
    if compression == "none":
        return data[:limit], len(data) > limit
    inflater, parts, size = Decompressor(compression, name), [], 0
    inflater.feed(data)
    try:
        while size <= limit and (part := inflater.read(min(CHUNK_BYTES, limit + 1 - size))):
            parts.append(part)
            size += len(part)
        if is_whole and size <= limit:
            inflater.finish()
    except CorruptRecordError:
        # A sample is good as far as it goes. The damage is reported when the file's turn comes.
        if is_whole:
            raise
        return b"".join(parts), True
    return b"".join(parts)[:limit], size > limit
