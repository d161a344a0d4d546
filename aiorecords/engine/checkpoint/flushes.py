"""Input for operators that hold elements back, such as `batch` and `shuffle`.

When their input fails they first give out what they hold, as at the end of the data. That *break* changes what comes
after it, so checkpoints record it, and a resumed pass breaks at the same element whether or not the failure is still
there. Nothing is then lost or repeated.

A failure of the network or of a worker makes no break: resuming after one gives the very same elements as an
unbroken run, and the held ones come with it.
"""

from collections import deque

from aiorecords.engine.checkpoint.validation import check_counts, input_ended, misfit
from aiorecords.engine.chunk import Position
from aiorecords.engine.plan import Unary
from aiorecords.engine.scope import Scope
from aiorecords.errors import CheckpointError, SourceChangedError, StorageError, WorkerError
from aiorecords.values.items import Items

PASSING_ERRORS = (StorageError, SourceChangedError, WorkerError, CheckpointError)


class Gathering:
    """Opens `plan`'s input at the position of its element `ordinal`, counts on from there, and stops at each break."""

    def __init__(self, scope: Scope, plan: Unary, position: Position, ordinal: int) -> None:
        check_counts(plan.name, ordinal)
        self.cursor = plan.source.open(scope, position, plan.name)
        self.ordinal = ordinal
        self._scope = self.cursor.scope
        self._breaks = [at for at in scope.run.breaks.get(self._scope.path, ()) if at > ordinal]

    async def fill(self, count: int = 1) -> int:
        """As `Cursor.fill`. Fewer than `count` means that it is time to give out everything and call `cross`."""
        if self._breaks:
            before_break = self._breaks[0] - self.ordinal
            if before_break < 0:
                raise misfit(self._scope.meter.name)
            available = min(before_break, await self.cursor.fill(min(count, before_break)))
            if available >= count or available == before_break:
                return available
        available = await self.cursor.fill(count)
        if available < count and self.cursor.error is not None:
            if isinstance(self.cursor.error, PASSING_ERRORS):
                raise self.cursor.error
            run, path = self._scope.run, self._scope.path
            # Replaced, not changed: the consumer's thread may be reading it.
            run.breaks = run.breaks | {path: sorted({*run.breaks.get(path, ()), self.ordinal + available})}
        return available

    def take(self, count: int) -> Items:
        self.ordinal += count
        return self.cursor.take(count)

    async def replay(self, stop: int) -> int:
        """How many elements before ordinal `stop` are available. They were there when the checkpoint was taken."""
        check_counts(self._scope.meter.name, stop - self.ordinal)
        if self.ordinal < stop and not await self.cursor.more():
            raise input_ended()
        return min(self.cursor.available, stop - self.ordinal)

    def cross(self) -> bool:
        """Go on past a break. False at the end of the data; raises the error that made a new break."""
        if self._breaks and self._breaks[0] == self.ordinal:
            del self._breaks[0]
            return True
        self.cursor.raise_error()
        return False


class Trail:
    """Positions passed on the way, so that a mark can point at or before the oldest element that is still held."""

    def __init__(self) -> None:
        self._steps: deque[tuple[Position, int]] = deque()

    def add(self, position: Position, ordinal: int) -> None:
        self._steps.append((position, ordinal))

    def back_to(self, ordinal: int) -> tuple[Position, int]:
        """The last position at or before `ordinal`, and its own ordinal. Earlier ones are forgotten."""
        while len(self._steps) > 1 and self._steps[1][1] <= ordinal:
            self._steps.popleft()
        return self._steps[0]
