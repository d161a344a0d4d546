"""The interface of a cache entry, in memory or on disk.

An entry holds the first elements of one stream, each run with its position upstream. So an iteration can take what is
there and make the rest, and any number of them can do so at once without waiting for each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator

from aiorecords.engine import Chunk


class EntryWriter(ABC):
    """One iteration's additions to an entry. Its methods block."""

    is_active = True
    """False once it will keep nothing more."""

    @abstractmethod
    def add(self, ordinal: int, chunk: Chunk) -> None:
        """Keep a copy of `chunk`, which starts at element `ordinal`, if the entry needs it."""

    @abstractmethod
    def finish(self, total: int) -> None:
        """The stream ended after `total` elements."""

    @abstractmethod
    def close(self) -> None: ...


class Entry(ABC):
    @abstractmethod
    def read(self, ordinal: int) -> Generator[Chunk, None, bool]:
        """Copies of what is kept from element `ordinal` on. Returns whether that was the end of the stream."""

    @abstractmethod
    def writer(self) -> EntryWriter: ...
