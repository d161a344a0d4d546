"""The one scheduler of an iterator's downloads.

Each reader says which block it will need next, and how long what it has already asked for will last. The reader that
will run out first is served first, for as long as the link and the budget have room.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from aiorecords._native import core
from aiorecords.engine import Scope
from aiorecords.ops.reading.access import io_context
from aiorecords.runtime.requests import max_requests

REQUESTS_PER_TURN = 8
"""Requests started in one turn of the loop all connect before any is sent, so only a few start at a time."""
POPULATE_DELAY_SECONDS = 0.02


class Need(NamedTuple):
    nbytes: int
    is_local: bool
    is_urgent: bool
    """The consumer cannot go on for long without it, so it may pass the budget."""
    start: Callable[[], None]


class BlockClient(ABC):
    cover = 0.0
    """How long its requested blocks will last, counted in the bytes that the whole iterator reads meanwhile."""

    @abstractmethod
    def next_need(self) -> Need | None:
        """The block to request next. After None it is not asked again until it calls `wake`."""


class DownloadScheduler:
    def __init__(self, root: Scope) -> None:
        self.link = io_context(root).link
        self.streams = self.open_files = 0
        self._root = root
        self._budget = root.run.budget
        self._hungry: dict[BlockClient, None] = {}
        self._requests = self._requested_bytes = 0
        self._max_requests = max_requests()
        self._is_due = False
        self._unpopulated: list[core.Block] = []
        root.on_close(lambda: self._unpopulated.clear())

    def wake(self, client: BlockClient) -> None:
        """Note that `client` may need more, or has made room for others."""
        self._hungry[client] = None
        self._serve_soon()

    def forget(self, client: BlockClient) -> None:
        self._hungry.pop(client, None)
        self._serve_soon()

    def count_request(self, nbytes: int, change: int) -> None:
        """Note the start (1) or the end (-1) of a remote request."""
        self._requests += change
        self._requested_bytes += change * nbytes

    def new_block(self, nbytes: int, *, is_local: bool) -> memoryview:
        block = core.Block(nbytes)
        if block.is_fresh() and not is_local:
            self._unpopulated.append(block)
            if len(self._unpopulated) == 1:
                self._root.spawn(self._populate())
        return memoryview(block)

    def _serve_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._serve)

    def _serve(self) -> None:
        self._is_due, started = False, 0
        while self._hungry and not self._root.is_closing:
            client = min(self._hungry, key=attrgetter("cover"))
            if not (need := client.next_need()):
                del self._hungry[client]
                continue
            if not self._has_room(need):
                return
            need.start()
            if (started := started + 1) == REQUESTS_PER_TURN:
                return self._serve_soon()

    def _has_room(self, need: Need) -> bool:
        if not need.is_urgent and need.nbytes > self._budget.download_room:
            return False
        if need.is_local:
            return True
        # Behind a queue, a request would only wait there too, and its place could not be given to a greater need.
        most = min(self._max_requests, self.link.width) if self.link.queued else self._max_requests
        return self._requests < most and self.link.has_room(self._requests + 1, self._requested_bytes + need.nbytes)

    async def _populate(self) -> None:
        """Take blocks' page faults during the wait for their first byte, and not on the loop once bytes are coming."""
        # Not at once: it locks the address space, which the requests that go out with these need.
        await asyncio.sleep(POPULATE_DELAY_SECONDS)
        blocks, self._unpopulated = self._unpopulated, []
        thread = self._root.memoize("pages", lambda root: root.thread_pool(1, "pages"))
        await thread.call(list, map(core.Block.populate, blocks))
