"""The plan of `read_tfrecord(global_shuffle=True)`. Its mark is an `Anchor` and a place in the rank's hand."""

import math
from dataclasses import field, replace

import numpy as np

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_skip
from aiorecords.engine.chunk import CHUNK_BYTES, MAX_CHUNK_ELEMENTS, Chunk, Mark, Position, Stage
from aiorecords.engine.cursor import skipping
from aiorecords.engine.driver import run_blocking
from aiorecords.engine.plan import Length, Part, Plan, call, operator
from aiorecords.engine.run import Resized
from aiorecords.engine.scope import Scope
from aiorecords.errors import CheckpointError
from aiorecords.formats.protocols import OnSkip
from aiorecords.formats.records import LENGTH, Records
from aiorecords.formats.tfrecord.index import verified
from aiorecords.ops.ignore_errors import SkipCounter
from aiorecords.ops.random_access.catalog import Catalog, kept_catalog
from aiorecords.ops.random_access.fetching import Fetcher
from aiorecords.ops.random_access.windows import Windows
from aiorecords.ops.reading.access import Access
from aiorecords.ops.sharding import resharding as resizing
from aiorecords.ops.sharding.records import Hand
from aiorecords.ops.sharding.resharding import Anchor
from aiorecords.storage.names.paths import describe_paths
from aiorecords.values.items import Outcome


@operator
class GlobalShuffle(Plan):
    name = "read_tfrecord"
    advice = "Raise memory_bytes so that more reads merge, pass cache_dir, or use shuffle_files and shuffle() instead."
    paths: tuple[str, ...]
    access: Access
    draws: Draws
    max_record_bytes: int
    skips_damage: bool
    max_skips: int | None
    parts: tuple[Part, ...] = ()
    _total: list[int] = field(default_factory=list)

    @property
    def randomness(self) -> Draws:
        return self.draws

    @property
    def reshuffles(self) -> bool:
        return True

    @property
    def part(self) -> Part | None:
        return self.parts[-1] if self.parts else None

    def identity(self) -> str:
        return ".".join([self._call(), *map(str, self.parts)])

    def describe(self) -> str:
        return self._call().replace("(", f"({describe_paths(self.paths)}, ", 1)

    def _call(self) -> str:
        return call(self.name, global_shuffle=True, seed=self.draws.seed, on_error=self.skips_damage and "skip")

    def length(self, may_read: bool) -> Length:
        if may_read and not self._total and not self.skips_damage:
            self._total.append(len(run_blocking(self._catalog)))
        return Hand(0, self._total[0], (), self.parts).length if self._total else None

    def split(self, part: Part) -> Plan | None:
        # Where damage is dropped, only dealing what is left gives every rank the same count.
        return None if part.even and self.skips_damage else replace(self, parts=(*self.parts, part))

    def take_over(
        self, pipeline: Plan, saved: str, epoch: int, position: Position, resized: Resized | None
    ) -> tuple[Position, Resized | None] | None:
        if saved.partition(".partition(")[0] != self._call():
            return None
        if self.skips_damage:
            raise resizing.refusal("on_error='skip' hides how many records the other ranks passed over")
        return resizing.take_over(pipeline, self.parts, epoch, position, resized)

    async def data(self, scope: Scope) -> object:
        return await self.access.listed_versions(scope, self.paths)

    def stage(self, scope: Scope, position: Position) -> Stage:
        mark, skip = position
        on_skip = SkipCounter(scope, self.max_skips) if self.skips_damage else scope.setting.on_skip
        if not on_skip:
            return self._chunks(scope, mark, skip, None)
        stage = self._chunks(scope, mark, 0, on_skip)
        scope.on_close(stage.aclose)
        return skipping(stage, skip)

    async def _chunks(self, scope: Scope, mark: Mark, skip: int, on_skip: OnSkip | None) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        if mark:
            listing.check(scope, Anchor(*mark[0]).fingerprint)
        catalog = await self._catalog(scope)
        if mark and (saved := Anchor(*mark[0]).total) != len(catalog):
            raise CheckpointError(
                f"The state was taken over {saved} records, but the files starting with {catalog.files[0].name} now "
                f"hold {len(catalog)}. Restore them, or start a new pass with iterator(epoch=...)."
            )
        anchor = Anchor(listing.fingerprint, len(catalog), self._seed(scope), self.parts)
        epoch, resized = scope.setting.epoch, scope.run.resized
        cuts = resized["cuts"].get(str(epoch), []) if resized else []
        hand = Hand(hashing.digest(anchor.seed, "global_shuffle", epoch), len(catalog), cuts, self.parts)
        scratch_bytes = scope.run.budget.downloads.limit // 4
        fetcher = scope.keeper.keep(
            (self, "fetcher"), lambda owner: Fetcher(owner.child(scope.meter), self.access, catalog, scratch_bytes)
        )
        place = (mark[1] if mark else 0) + skip
        check_skip(self.name, place)
        chunk_bytes = min(CHUNK_BYTES, scope.run.budget.delivery_bytes)
        windows = Windows(scope, catalog, fetcher, hand, place, is_cached=self.access.cache_dir is not None)
        while frames := await windows.next():
            while frames:
                count, (records, error) = await scope.work(_cut, frames, chunk_bytes, on_skip)
                if len(records):
                    yield Chunk(records, (anchor, place))
                if error:
                    raise error
                frames, place = frames.slice(count, len(frames)), place + count
            del frames

    def _seed(self, scope: Scope) -> int:
        if scope.run.resized:
            return scope.run.resized["seed"]
        return scope.seed(self.draws, math.prod(part.world_size for part in self.parts))

    async def _catalog(self, scope: Scope) -> Catalog:
        return await kept_catalog(scope, self.access, self.paths, self.max_record_bytes)


def _cut(frames: Records, chunk_bytes: int, on_skip: OnSkip | None) -> tuple[int, Outcome]:
    """How many of `frames` make a chunk, and their records. These are a copy, so that none pins its window."""
    totals = np.cumsum(frames.table[:MAX_CHUNK_ELEMENTS, LENGTH])
    count = max(1, int(np.searchsorted(totals, chunk_bytes, "right")))
    return count, verified(frames.slice(0, count).compact(), on_skip)
