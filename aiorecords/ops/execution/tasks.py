"""Running work on pieces of a stream, several at a time, with the pieces sized to what the work costs."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import NamedTuple

from aiorecords.engine.base_exceptions import wrap_for_loop
from aiorecords.engine.chunk import CHUNK_BYTES, GAP, MAX_CHUNK_ELEMENTS, Chunk, Position, Stage
from aiorecords.engine.cursor import Cursor
from aiorecords.engine.prefetcher import Ahead
from aiorecords.engine.scope import Scope
from aiorecords.ops.ignore_errors import can_skip
from aiorecords.values.items import Items, Objects, Outcome, concat

PIECE_SECONDS = 0.015
"""Long enough to hide the cost of handing a piece over, and short enough to keep workers evenly busy."""

MAX_GROWTH = 8

BLIND_PIECE_ELEMENTS = 64
"""The most in a piece until a result has been weighed."""


class Done(NamedTuple):
    """What came of the first `consumed` elements of a piece. If there is an `error`, the next element caused it."""

    items: Items
    consumed: int
    error: BaseException | None
    seconds: float


class Runner(ABC):
    """One way of doing a stage's work."""

    width = 1
    """How many pieces it works on at once."""
    is_sized_by_user = True
    """The user chose the width, so that many pieces run whatever the budget says."""
    is_paced = True
    """Otherwise the work is known to be quick, and takes chunks as they come unless their results are very large."""
    piece_seconds = PIECE_SECONDS
    guessed_bytes = 0
    """What an element's result may weigh, until one has been seen."""

    @abstractmethod
    async def run(self, scope: Scope, items: Items, ordinal: int) -> Done:
        """`ordinal` is the first element's number, for messages."""


class _Piece(NamedTuple):
    position: Position
    task: asyncio.Task[Outcome]
    nbytes: int


class Paced:
    """The results of `runner` for the elements of `cursor`.

    Work that makes one element of each keeps its input's positions, so a resumed pass skips without working. Work
    that `drops` elements marks each chunk with its input's position.
    """

    def __init__(
        self,
        scope: Scope,
        cursor: Cursor,
        runner: Runner,
        *,
        drops: bool = False,
        on_skip: Callable[[BaseException], None] | None = None,
    ) -> None:
        self._on_skip = on_skip
        self._scope = scope
        self._cursor = cursor
        self._runner = runner
        self._drops = drops
        self._depth = 2 * runner.width if runner.is_paced else runner.width
        self._piece_bytes = min(
            CHUNK_BYTES if runner.is_paced else 4 * CHUNK_BYTES, scope.run.budget.queues.limit // self._depth
        )
        self._size = 1 if runner.is_paced else MAX_CHUNK_ELEMENTS
        self._result_bytes = runner.guessed_bytes
        self._turn = asyncio.Semaphore(1 if runner.width == 1 else self._depth + 1)

    async def chunks(self, *, ordered: bool = True) -> Stage:
        floor = self._runner.width if self._runner.is_sized_by_user else 1
        pieces: AsyncIterator[_Piece]
        if ordered:
            pieces = Ahead(self._scope, self._pieces(), lambda piece: piece.nbytes, depth=self._depth, floor=floor)
        else:
            pieces = self._as_completed()
            self._scope.on_close(pieces.aclose)
        async for position, task, _ in pieces:
            items, error = await task
            if len(items):
                yield Chunk(items, position) if self._drops else Chunk(items, *position)
            if error is not None:
                raise wrap_for_loop(error)

    async def _pieces(self) -> AsyncGenerator[_Piece, None]:
        ordinal = 0
        while chunk := await self._cursor.pull(self._size):
            count = len(chunk.items)
            nbytes = max(chunk.items.nbytes, count * self._result_bytes)
            yield _Piece(chunk.position, self._scope.spawn(self._work(chunk.items, ordinal)), nbytes)
            ordinal += count

    async def _as_completed(self) -> AsyncGenerator[_Piece, None]:
        finished: asyncio.Queue[_Piece | None] = asyncio.Queue()
        room = asyncio.Semaphore(self._depth)

        async def feed() -> None:
            try:
                async for piece in self._pieces():
                    piece.task.add_done_callback(lambda _, piece=piece: finished.put_nowait(piece))  # type: ignore[misc]
                    await room.acquire()
            except Exception:
                await drain()
                raise
            await drain()

        async def drain() -> None:
            for _ in range(self._depth):
                await room.acquire()
            finished.put_nowait(None)

        feeder = self._scope.spawn(feed())
        while piece := await finished.get():
            room.release()
            yield piece
        await feeder

    async def _work(self, items: Items, ordinal: int) -> Outcome:
        on_skip = self._on_skip
        if not on_skip:
            done = await self._run(items, ordinal)
            return Outcome(done.items, done.error)
        parts: list[Items] = []
        leaves_gaps = self._scope.setting.leaves_gaps
        # A lone thread must still meet the elements in order when a piece is resumed after a failure.
        async with self._turn:
            while len(items):
                count = _before_gap(items) if leaves_gaps else len(items)
                done = await self._run(items.slice(0, count), ordinal) if count else Done(Objects([]), 0, None, 0.0)
                parts.append(done.items)
                if done.error is not None:
                    try:
                        if not can_skip(done.error):
                            return Outcome(concat(parts), done.error)
                        on_skip(done.error)
                    except Exception as error:
                        return Outcome(concat(parts), error)
                elif count == len(items):
                    break
                if leaves_gaps:
                    parts.append(Objects([GAP]))
                items, ordinal = items.slice(done.consumed + 1, len(items)), ordinal + done.consumed + 1
        return Outcome(concat(parts))

    async def _run(self, items: Items, ordinal: int) -> Done:
        done = await self._runner.run(self._scope, items, ordinal)
        if done.consumed:
            by_time = int(self._runner.piece_seconds * done.consumed / max(done.seconds, 1e-6))
            # By the weight of a result, not of an input: a filter that drops all of one piece may keep all of the next.
            if len(done.items):
                self._result_bytes = done.items.nbytes // len(done.items)
            by_bytes = self._piece_bytes // self._result_bytes if self._result_bytes else BLIND_PIECE_ELEMENTS
            self._size = max(1, min(by_time, by_bytes, MAX_GROWTH * self._size, MAX_CHUNK_ELEMENTS))
        return done


def _before_gap(items: Items) -> int:
    values = items.values if isinstance(items, Objects) else ()
    return next((index for index, value in enumerate(values) if value is GAP), len(items))
