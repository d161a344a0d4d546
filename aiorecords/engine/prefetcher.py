"""Prefetching a producer's output for its consumer, on the engine's loop and within the budget."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Generic, Self, TypeVar

from aiorecords.engine.budget import Quota
from aiorecords.engine.scope import Scope

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """A bounded buffer that a task starts filling from `source` at once. The source's error comes after its entries.

    It holds up to `depth` entries, where each counts for `count(entry)`. Beyond `min_depth` of them, their
    `size_of` must also fit `quota`, which by default is the budget's for queues.
    """

    def __init__(
        self,
        scope: Scope,
        source: AsyncGenerator[T, None],
        size_of: Callable[[T], int],
        *,
        depth: float,
        min_depth: int = 1,
        count: Callable[[T], int] = lambda _: 1,
        quota: Quota | None = None,
    ) -> None:
        self._budget = scope.run.budget
        self._quota = quota or self._budget.queues
        self._depth = depth
        self._min_depth = min_depth
        self._held = 0
        self._entries: deque[tuple[T, int, int]] = deque()
        self._has_ended = False
        self._error: BaseException | None = None
        self._added = asyncio.Event()
        self._taken = asyncio.Event()
        scope.on_close(self._release)
        scope.on_close(source.aclose)
        scope.spawn(self._produce(source, size_of, count))

    @property
    def has_entry(self) -> bool:
        return bool(self._entries)

    @property
    def is_ready(self) -> bool:
        """Whether the next entry, or the end, is here."""
        return self._has_ended or bool(self._entries)

    def deepen(self, depth: int) -> None:
        if depth > self._depth:
            self._depth = self._min_depth = depth
            self._taken.set()

    def __aiter__(self) -> Self:
        return self

    async def until_ready(self) -> None:
        while not self.is_ready:
            self._added.clear()
            await self._added.wait()

    async def __anext__(self) -> T:
        await self.until_ready()
        if not self._entries:
            raise StopAsyncIteration if self._error is None else self._error
        self._taken.set()
        return self._pop()

    def _pop(self) -> T:
        entry, count, nbytes = self._entries.popleft()
        self._held -= count
        self._budget.charge(self._quota, -nbytes)
        return entry

    def _release(self) -> None:
        self._error = None
        while self._entries:
            self._pop()

    async def _produce(
        self, source: AsyncGenerator[T, None], size_of: Callable[[T], int], count: Callable[[T], int]
    ) -> None:
        quota = self._quota
        try:
            async for entry in source:
                self._entries.append((entry, count(entry), size_of(entry)))
                del entry
                self._held += self._entries[-1][1]
                self._budget.charge(quota, self._entries[-1][2])
                self._added.set()
                while self._held >= self._min_depth and (self._held >= self._depth or quota.used >= quota.limit):
                    self._taken.clear()
                    await self._taken.wait()
        except BaseException as error:
            self._error = error
            if not isinstance(error, Exception):
                raise
        finally:
            self._has_ended = True
            self._added.set()
