"""`Queue.dataset`: a queue as the source of a pipeline."""

import logging
import secrets
from dataclasses import field

from aiorecords.engine import Chunk, Plan, Position, Scope, Stage, Traits, operator
from aiorecords.engine.chunk import elements_per_chunk
from aiorecords.engine.exception_wrapping import wrap_for_loop
from aiorecords.errors import QueueClosedError, QueueTimeoutError
from aiorecords.ops.queues.bounded_buffer import BoundedBuffer, GetRequest
from aiorecords.values.items import Objects

MAX_ELEMENTS_AT_ONCE = 64
"""Stages prefetch whole chunks, and what they hold is gone from the queue, so chunks are small."""

STARVED_SECONDS = 1.0
"""How long the queue must be empty before a blocked caller is warned. No error: it may only be waiting for a map."""

log = logging.getLogger("aiorecords")


@operator
class FromQueue(Plan):
    name = "from_queue"
    traits = Traits(advice="Add producers, or make them faster.", ordered=False, rereadable=False)
    buffer: BoundedBuffer
    token: str = field(default_factory=secrets.token_hex)

    async def data(self, scope: Scope) -> object:
        return self.token  # No other dataset will ever have these elements.

    async def stage(self, scope: Scope, position: Position) -> Stage:
        count, size, has_warned = 0, 1, False
        while True:
            try:
                items = await self.buffer.wait(GetRequest(1, size, Objects), STARVED_SECONDS)
            except BaseException as error:
                if error is self.buffer.error or isinstance(error, QueueClosedError):
                    break
                if not isinstance(error, QueueTimeoutError):
                    raise
                if not has_warned and scope.run.blocked_loop in self.buffer.feeding_loops:
                    has_warned = True
                    log.warning(
                        "A plain for is blocking the event loop that this queue's producers run on, and may wait for "
                        "ever. Use async for, or start them with feed() rather than afeed()."
                    )
                continue
            size = min(MAX_ELEMENTS_AT_ONCE, elements_per_chunk(items))
            yield Chunk(items, None, count)
            count += len(items)
        if self.buffer.error is not None:
            raise wrap_for_loop(self.buffer.error)
