"""`read_tfrecord`, `read_text`, `read_csv` and `read_fixed`: one plan, with a `Format` from formats/ for each."""

from dataclasses import field, replace

from aiorecords import hashing
from aiorecords.engine import Call, Length, Scope, ShardSpec, Stage, Stateful, Traits, operator
from aiorecords.engine.checkpoint.format import stored_identity
from aiorecords.engine.checkpoint.resume import Migrating
from aiorecords.engine.driver import run_blocking
from aiorecords.engine.skipping import SkipCounter
from aiorecords.formats.protocols import Format
from aiorecords.ops.reading.file_head import infer_format
from aiorecords.ops.reading.file_reader import FileReader, ReadOptions
from aiorecords.ops.reading.file_sizes import FileSizer
from aiorecords.ops.reading.file_source import FileSource
from aiorecords.ops.reading.listing import Listing
from aiorecords.ops.reading.local_sections import LocalSections
from aiorecords.ops.reading.open_files import open_files
from aiorecords.ops.round_robin import RoundRobinState, interleaved
from aiorecords.ops.sharding.files import FileSlices, assign_files

MIN_UNORDERED_FILES = 8


@operator
class Reader(FileSource, Stateful, Migrating):
    """Its name and version are its format's. If a fix here changes results, bump the version of every format."""

    state_type = RoundRobinState
    format: Format
    compression: str = "auto"
    cycle_length: int = 1
    block_length: int = 1
    skips_corrupt: bool = False
    max_skips: int | None = None
    ordered: bool = True
    _lengths: dict[tuple[ShardSpec, ...], Length] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.format.name

    @property
    def traits(self) -> Traits:
        advice = "Use fewer and larger files, or a longer block_length."
        return super().traits._replace(advice=advice, ordered=self.ordered, forwards_parser=self.format.has_records)

    def options(self) -> Call:
        return self.format.identity().with_options(
            compression=self.compression != "auto" and self.compression,
            cycle_length=self.cycle_length > 1 and self.cycle_length,
            block_length=self.block_length > 1 and self.block_length,
            shuffle_files=bool(self.random),
            seed=self.random and self.random.seed,
            on_error=self.skips_corrupt and "skip",
        )

    def describe(self) -> Call:
        return super().describe().with_last("" if self.ordered else "ordered=False")

    def accepts(self, saved_identity: str) -> bool:
        """A checkpoint taken under `on_error="raise"` still loads after skipping is turned on."""
        is_even = any(shard.even for shard in self.shards)  # Skipping changes the counts that this rests on.
        return not is_even and saved_identity == stored_identity(replace(self, skips_corrupt=False))

    def length(self, may_read: bool) -> Length:
        is_uneven = len(self.shards) > 1 or not all(shard.even for shard in self.shards)
        if not self.format.has_indexes or self.skips_corrupt or is_uneven:
            return None
        if may_read and self._lengths.get(self.shards) is None:
            self._lengths[self.shards] = run_blocking(self._indexed_length)
        return self._lengths.get(self.shards)

    def can_select(self, shard: ShardSpec) -> bool:
        # An even shard needs record counts, which a shard by bytes does not have.
        return not (shard.even and self.last_shard and not self.last_shard.even)

    async def chunks(self, scope: Scope, state: RoundRobinState) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        listing.check(scope, state.origin)
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_corrupt else scope.settings.on_skip
        form = await scope.once(
            (self, "format"), lambda _: infer_format(scope, self.access, self.format, self.compression, listing.files)
        )
        options = ReadOptions(form, self.compression, on_skip)
        files = await self._assigned_files(scope, listing, options)
        for file in state.open_inputs:
            FileReader(options, files[file.number], file.state)  # Validates it now, since it may open much later.
        width = max(1, min(len(files), max(self.cycle_length, 1 if self.ordered else MIN_UNORDERED_FILES)))
        if width == 1:
            sections = LocalSections(scope, self.access, options, files, state, listing.fingerprint)
            async for chunk in sections.chunks():
                yield chunk
            if sections.rest is None:
                return
            state = sections.rest
        inputs = open_files(scope, self.access, options, files, width, state.positions(), listing.fingerprint)
        async for chunk in interleaved(scope, inputs, width, self.block_length, state, ordered=self.ordered):
            yield chunk

    async def _assigned_files(self, scope: Scope, listing: Listing, options: ReadOptions) -> FileSlices:
        nbytes = 256 * len(listing.files)
        if not self.shards:
            return await scope.work(lambda: self._in_order(scope, FileSlices.of(listing.files)), nbytes=nbytes)

        async def measure(owner: Scope) -> tuple[FileSizer, FileSlices]:
            sizer = FileSizer(owner.child(scope.metrics), self.access, options, listing.files)
            return sizer, await sizer.whole_files(with_counts=bool(self.shards[0].even))

        sizer, whole = await scope.once((self, FileSizer, bool(options.on_skip)), measure)
        files = await scope.work(lambda: assign_files(self._in_order(scope, whole), self.shards), nbytes=nbytes)
        parts = {index: await sizer.with_offsets(file, files.rows[index]) for index, file in files.parts.items()}
        return replace(files, parts=parts)

    def _in_order(self, scope: Scope, files: FileSlices) -> FileSlices:
        if not self.random:
            return files
        key = hashing.digest(self.shared_seed(scope, self.random), "shuffle_files", scope.settings.epoch)
        return replace(files, rows=hashing.permutation(key, len(files)))

    async def _indexed_length(self, scope: Scope) -> int | None:
        files = (await self.access.listing(scope, self.paths)).files
        total = await FileSizer(scope, self.access, ReadOptions(self.format, self.compression), files).total()
        return self.shards[0].length_of(total) if self.shards and total is not None else total
