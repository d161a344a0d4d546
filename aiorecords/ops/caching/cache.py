"""The `cache` operator: it gives what its entry holds, and then makes the rest from the position where that ends.

Its input always runs as epoch 0, with seeds that a checkpoint or a constant settles. So the stream is the same
whichever pass fills the entry, and a mark needs only the position upstream for when the entry is gone.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import field
from typing import Any, TypeVar

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import SHARED_SEED
from aiorecords.engine.checkpoint.validation import check_skip
from aiorecords.engine.chunk import CHUNK_BYTES, MAX_CHUNK_ELEMENTS, Chunk, Position, Stage
from aiorecords.engine.plan import Plan, Unary, operator
from aiorecords.engine.scope import Scope
from aiorecords.errors import EncodeError
from aiorecords.formats.elements import storable_count
from aiorecords.ops.caching.data_version import data_version
from aiorecords.ops.caching.disk import DiskEntry
from aiorecords.ops.caching.entry import Entry
from aiorecords.ops.caching.fingerprint import Fingerprint
from aiorecords.ops.caching.memory import Shelf
from aiorecords.ops.interleave import Interleave
from aiorecords.ops.reading.access import unversioned
from aiorecords.ops.shuffle import Shuffle
from aiorecords.values.items import Objects, concat

T = TypeVar("T")

log = logging.getLogger("aiorecords.cache")


@operator
class Cache(Unary):
    name = "cache"
    keeps_length = True
    advice = "Move the cache to a faster disk, or cache batches in place of single elements."
    path: str | None
    key: str | None
    max_bytes: int | None
    shelf: Shelf = field(default_factory=Shelf)

    def __post_init__(self) -> None:
        if self.path is not None and self.key is None:
            Fingerprint(is_strict=True, sees_data=False).of_plan(self.source)

    def identity(self) -> str:
        return "cache()" if self.path is None else "cache(path)"

    async def stage(self, scope: Scope, position: Position) -> Stage:
        # Ranks, other processes and inner datasets each have seeds of their own, and must still agree.
        is_shared = self.path is not None or scope.setting.fixed_seed is not None
        changes = {"epoch": 0, "fixed_seed": SHARED_SEED if is_shared else None}
        variant = self, is_shared, bool(scope.setting.on_skip)
        opening = scope.keeper.keep(variant, lambda owner: owner.spawn(self._open(scope, owner, changes)))
        entry, present = await asyncio.shield(opening)

        mark, skip = position
        inner, ordinal, version = mark or (None, 0, present)
        ordinal += skip
        check_skip(self.name, ordinal)
        upstream: Position = inner, skip

        def marked(chunk: Chunk) -> Chunk:
            return Chunk(chunk.items, (chunk.mark, ordinal - chunk.skip, version), chunk.skip)

        def is_clean() -> bool:
            """After an upstream failure has flushed a short batch, the stream is not the entry's."""
            return not any(path.startswith(f"{scope.path}/{self.name}") for path in scope.run.breaks)

        # A checkpoint from other data goes upstream, where the readers tell what has changed.
        is_usable = version == present and is_clean()
        in_turn, meters = _InTurn(scope), scope.run.meters
        if is_usable:
            reading = _Reading(entry.read(ordinal))
            scope.on_close(lambda: in_turn(reading.chunks.close))
            while chunks := await in_turn(reading.next_chunks):
                for chunk in chunks:
                    meters.cache_hit_bytes += chunk.items.nbytes
                    yield marked(chunk)
                    ordinal += len(chunk.items)
                    upstream = chunk.mark, chunk.skip + len(chunk.items)
            if reading.is_end:
                return

        filler = entry.filler()
        scope.on_close(lambda: in_turn(filler.close))
        cursor = self.source.open(scope, upstream, self.name, **changes)
        while made := await cursor.pull():
            meters.cache_miss_bytes += made.items.nbytes
            if is_usable and filler.is_active and is_clean():
                try:
                    await in_turn(filler.add, ordinal, made)
                except EncodeError:
                    if count := await in_turn(storable_count, made.items):
                        yield marked(made.slice(0, count))
                    raise
            yield marked(made)
            ordinal += len(made.items)
        if is_usable and filler.is_active and is_clean():
            await in_turn(filler.finish, ordinal)

    async def _open(self, scope: Scope, owner: Scope, changes: dict[str, Any]) -> tuple[Entry, int]:
        own = owner.child(scope.meter, on_skip=scope.setting.on_skip)
        is_strict = self.path is not None and self.key is None
        data = await data_version(own, self.source, changes, is_strict=is_strict)
        if is_strict and (names := unversioned(own)):
            log.warning(
                "cache(path) may serve old elements of %s: its store does not tell when it changes. Pass key='v1' or "
                "the like, and change it whenever the files or the functions change.",
                min(names),
            )
        plans = list(self.source.walk())
        is_whole_only = not all(plan.is_ordered for plan in plans)
        # In the key even in memory: `with_inputs` gives the same shelf to a copy for another rank or worker.
        steps = [identity for plan in plans if (identity := plan.identity())]
        outline = repr([steps, [str(plan.part) for plan in plans if plan.part]])
        key: list[object] = [data, outline, bool(scope.setting.on_skip)]
        entry: Entry
        if self.path is None:
            fixed_seed = changes["fixed_seed"]
            unseeded = [plan.randomness for plan in plans if plan.randomness and plan.randomness.seed is None]
            key += [scope.run.seeds[draws] if fixed_seed is None else fixed_seed for draws in unseeded]
            entry = self.shelf.entry(tuple(key), self.max_bytes, is_whole_only=is_whole_only)
        else:
            # Taken once: functions that count their calls or remember results change as they run.
            if outline not in self.shelf.recipes:
                walk = Fingerprint(is_strict=is_strict, sees_functions=is_strict)
                self.shelf.recipes[outline] = (await own.work(walk.of_plan, self.source)).hex()
            key += [self.shelf.recipes[outline], self.key, is_whole_only]
            entry = DiskEntry(self.path, key, steps, self.max_bytes, is_whole_only=is_whole_only)
        return entry, hashing.digest(data) >> 16


class _InTurn:
    """Makes calls on a thread, one at a time. A cancelled call may still be running when the clean-up comes."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._lock = threading.Lock()

    async def __call__(self, fn: Callable[..., T], *args: Any) -> T:
        def call() -> T:
            with self._lock:
                return fn(*args)

        return await self._scope.work(call)


class _Reading:
    def __init__(self, chunks: Generator[Chunk, None, bool]) -> None:
        self.chunks = chunks
        self.is_end: bool | None = None
        """Set when the entry has no more."""

    def next_chunks(self) -> list[Chunk]:
        """A trip's worth. A slow function fills an entry with tiny runs, and those are joined."""
        chunks: list[Chunk] = []
        nbytes = count = 0
        while self.is_end is None and nbytes < CHUNK_BYTES and count < MAX_CHUNK_ELEMENTS:
            try:
                chunks.append(next(self.chunks))
            except StopIteration as end:
                self.is_end = bool(end.value)
                break
            nbytes += chunks[-1].items.nbytes
            count += len(chunks[-1].items)
        if len(chunks) > 1 and all(isinstance(chunk.items, Objects) for chunk in chunks):
            return [chunks[0]._replace(items=Objects(concat([chunk.items for chunk in chunks]).tolist(), nbytes))]
        return chunks


def frozen_draws(plan: Plan) -> Iterator[Plan]:
    """The operators that would give something else in each epoch if no cache came after them."""
    if not isinstance(plan, Cache):
        if plan.randomness and not isinstance(plan, Interleave) and (plan.reshuffles or not isinstance(plan, Shuffle)):
            yield plan
        for source in plan.inputs:
            yield from frozen_draws(source)
