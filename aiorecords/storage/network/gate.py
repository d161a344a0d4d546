"""A queue in which requests wait for room, the oldest first."""

import asyncio
import heapq
import itertools
from abc import ABC, abstractmethod

_arrivals = itertools.count()


class Gate(ABC):
    """A request keeps its ticket when it is retried, so it does not fall behind those that are needed after it."""

    def __init__(self) -> None:
        self.active = 0
        self._waiters: list[tuple[int, int, int, asyncio.Future[None]]] = []

    @abstractmethod
    def _take_room(self, nbytes: int) -> bool:
        """Whether one more request may start. If so, it does."""

    async def enter(self, ticket: int, nbytes: int = 0) -> None:
        if not self._waiters and self._take_room(nbytes):
            self.active += 1
            return
        admitted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (ticket, next(_arrivals), nbytes, admitted))
        self._on_wait()
        try:
            await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self.leave(nbytes)
            raise

    def leave(self, nbytes: int = 0) -> None:
        self.active -= 1
        self._admit()

    def _on_wait(self) -> None:
        self._admit()

    def _admit(self) -> None:
        while self._waiters:
            _, _, nbytes, admitted = self._waiters[0]
            if not admitted.cancelled():
                if not self._take_room(nbytes):
                    return
                self.active += 1
                admitted.set_result(None)
            heapq.heappop(self._waiters)
