"""The plan of every reader that cuts files into records."""

import asyncio
import math
from dataclasses import field, replace

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_counts, misfit
from aiorecords.engine.chunk import Mark, Stage
from aiorecords.engine.driver import run_blocking
from aiorecords.engine.plan import Length, Marked, Part, Plan, keywords, operator
from aiorecords.engine.scope import Scope
from aiorecords.formats.compression.streams import COMPRESSIONS
from aiorecords.formats.protocols import Format
from aiorecords.formats.tfrecord.framing import TFRecordFormat
from aiorecords.ops.ignore_errors import SkipCounter
from aiorecords.ops.reading.access import Access, Listing
from aiorecords.ops.reading.file_reader import ShardReader, Unpacking
from aiorecords.ops.reading.measuring import Sharing
from aiorecords.ops.reading.streaming import open_shards, prepared_format
from aiorecords.ops.round_robin import Reopening, interleaved
from aiorecords.ops.sharding.files import Shard
from aiorecords.storage.names.paths import describe_paths

MIN_UNORDERED_FILES = 8


@operator
class Reader(Marked):
    name = "read"
    advice = "Use fewer and larger files, or a longer block_length."
    paths: tuple[str, ...]
    format: Format
    access: Access
    compression: str = "auto"
    cycle_length: int = 1
    block_length: int = 1
    file_draws: Draws | None = None
    """Set if the files are shuffled."""
    skips_damage: bool = False
    max_skips: int | None = None
    ordered: bool = True
    parts: tuple[Part, ...] = ()
    _lengths: dict[tuple[Part, ...], Length] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return str(self.format.identity()).partition("(")[0]

    @property
    def randomness(self) -> Draws | None:
        return self.file_draws

    @property
    def reshuffles(self) -> bool:
        return bool(self.file_draws)

    @property
    def part(self) -> Part | None:
        return self.parts[-1] if self.parts else None

    @property
    def is_ordered(self) -> bool:
        return self.ordered

    def identity(self) -> str:
        return ".".join([self._call(), *map(str, self.parts)])

    def stricter_identity(self) -> str | None:
        # Skipping changes the counts that an even split rests on.
        return None if any(part.even for part in self.parts) else replace(self, skips_damage=False).identity()

    def describe(self) -> str:
        return self._call(describe_paths(self.paths), "" if self.ordered else "ordered=False")

    def _call(self, first: str = "", last: str = "") -> str:
        options = keywords(
            compression=self.compression != "auto" and self.compression,
            cycle_length=self.cycle_length > 1 and self.cycle_length,
            block_length=self.block_length > 1 and self.block_length,
            shuffle_files=bool(self.file_draws),
            seed=self.file_draws.seed if self.file_draws else None,
            on_error=self.skips_damage and "skip",
        )
        arguments = [first, str(self.format.identity()).partition("(")[2][:-1], *options, last]
        return f"{self.label}({', '.join(filter(None, arguments))})"

    def length(self, may_read: bool) -> Length:
        has_indexes = isinstance(self.format, TFRecordFormat) and not self.skips_damage
        if not has_indexes or (self.parts and (len(self.parts) > 1 or not self.parts[0].even)):
            return None
        if may_read and self._lengths.get(self.parts) is None:
            self._lengths[self.parts] = run_blocking(self._indexed_length)
        return self._lengths.get(self.parts)

    def split(self, part: Part) -> Plan | None:
        # An even split needs counts, which a rank's cut of the bytes does not have.
        if part.even and self.parts and not self.parts[-1].even:
            return None
        return replace(self, parts=(*self.parts, part))

    async def data(self, scope: Scope) -> object:
        return await self.access.listed_versions(scope, self.paths)

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        reopening = Reopening.of(mark)
        if mark:
            listing.check(scope, reopening.anchor)
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_damage else scope.setting.on_skip
        unpacking = Unpacking(await self._format(scope, listing), self.compression, on_skip)
        shards = await self._shards(scope, listing, unpacking)
        for number, (shard_mark, _) in reopening.positions.items():
            if shard_mark:
                self._check_shard_mark(unpacking, shards[number], shard_mark)
        width = self.cycle_length if self.ordered else max(MIN_UNORDERED_FILES, self.cycle_length)
        lanes = max(1, min(len(shards), width))
        children = open_shards(scope, self.access, unpacking, shards, lanes, reopening, listing.fingerprint)
        async for chunk in interleaved(scope, children, lanes, self.block_length, mark, ordered=self.ordered):
            yield chunk

    def _check_shard_mark(self, unpacking: Unpacking, shard: Shard, mark: Mark) -> None:
        """Now, since a shard may be opened long after the first chunk."""
        _, compression, ordinal, (offset, number, extra) = mark
        if compression not in COMPRESSIONS:
            raise misfit(self.label)
        extras = extra.values() if isinstance(extra, dict) else extra or ()
        counts = [value for value in extras if not isinstance(value, bool | None)]
        check_counts(self.label, ordinal, offset, number, *counts)
        ShardReader(unpacking, shard, mark)  # The format takes its `extra` apart.

    async def _format(self, scope: Scope, listing: Listing) -> Format:
        def prepare(owner: Scope) -> asyncio.Task[Format]:
            return owner.spawn(prepared_format(scope, self.access, self.format, self.compression, listing.files))

        return await asyncio.shield(scope.keeper.keep((self, "format"), prepare))

    async def _shards(self, scope: Scope, listing: Listing, unpacking: Unpacking) -> list[Shard]:
        if not self.parts:
            return self._in_order(scope, list(map(Shard, listing.files)))

        def weigh(owner: Scope) -> tuple[Sharing, asyncio.Task[list[Shard]]]:
            sharing = Sharing(owner.child(scope.meter), self.access, unpacking, listing.files)
            return sharing, owner.spawn(sharing.whole_shards(self.parts))

        sharing, weighing = scope.keeper.keep((self, "sharing", bool(unpacking.on_skip)), weigh)
        return await sharing.share(self._in_order(scope, await asyncio.shield(weighing)), self.parts)

    def _in_order(self, scope: Scope, shards: list[Shard]) -> list[Shard]:
        if not self.file_draws:
            return shards
        seed = scope.seed(self.file_draws, math.prod(part.world_size for part in self.parts))
        order = hashing.permutation(hashing.digest(seed, "shuffle_files", scope.setting.epoch), len(shards))
        return [shards[index] for index in order.tolist()]

    async def _indexed_length(self, scope: Scope) -> int | None:
        files = (await self.access.listing(scope, self.paths)).files
        sharing = Sharing(scope, self.access, Unpacking(self.format, self.compression, None), files)
        counts = await sharing.indexed_counts(files)
        if None in counts:
            return None
        total = sum(count or 0 for count in counts)
        return self.parts[0].length_of(total) if self.parts else total
