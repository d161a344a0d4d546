"""Operators that pass their input on as it is, and change only how it is made."""

import threading

from aiorecords.engine.checkpoint.flushes import PASSING_ERRORS
from aiorecords.engine.chunk import Position, Stage
from aiorecords.engine.plan import Part, Unary, call, operator
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.errors import DataError, NotFoundError
from aiorecords.workers.steps import add_note

AUTOMATIC_CHUNKS = 16


@operator
class Prefetch(Unary):
    name = "prefetch"
    keeps_length = True
    count: int | None

    @property
    def can_leave_gaps(self) -> bool:
        return True

    def identity(self) -> None:
        return None

    def describe(self) -> str:
        return call(self.name, self.count)

    def commutes_with(self, part: Part) -> bool:
        return True

    async def stage(self, scope: Scope, position: Position) -> Stage:
        chunks = self.source.open(scope, position).rest()
        if self.count is None:
            ahead = Ahead(scope, chunks, lambda chunk: chunk.items.nbytes, depth=AUTOMATIC_CHUNKS)
        else:
            # The user sized this buffer, so it lies outside the budget.
            ahead = Ahead(
                scope, chunks, lambda _: 0, depth=self.count, floor=max(1, self.count), count=lambda c: len(c.items)
            )
        async for chunk in ahead:
            yield chunk


class SkipCounter:
    """Counts and logs dropped elements, and raises the error that goes past `limit`. Any thread may call it."""

    def __init__(self, scope: Scope, limit: int | None) -> None:
        self._scope = scope
        self._limit = limit
        self._count = 0
        self._lock = threading.Lock()

    def __call__(self, error: BaseException) -> None:
        with self._lock:
            self._count += 1
            is_over = self._limit is not None and self._count > self._limit
        if not is_over:
            return self._scope.count_skip(error)
        text = f"That is more than max_skips={self._limit}. Mend the data, or raise the limit."
        if isinstance(error, DataError):
            raise type(error)(f"{error} {text}", url=error.url, record=error.record, offset=error.offset)
        add_note(error, text)
        raise error


def can_skip(error: BaseException) -> bool:
    """Whether one element is at fault. After an outage or a changed file, dropping elements would lose good ones."""
    return isinstance(error, NotFoundError) or (isinstance(error, Exception) and not isinstance(error, PASSING_ERRORS))


@operator
class IgnoreErrors(Unary):
    name = "ignore_errors"
    max_skips: int | None

    def commutes_with(self, part: Part) -> bool:
        return not part.even

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.source.open(scope, position, on_skip=SkipCounter(scope, self.max_skips)).rest()
