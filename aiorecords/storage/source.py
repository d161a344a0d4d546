"""What a reader needs from storage: a description of a file, and its bytes at one version."""

from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, repr=False)
class FileInfo:
    """A file or folder in a store."""

    url: str
    """Its address, as `Storage.open` takes it. A signed URL holds a secret, so show `name` instead."""
    name: str
    """Its address without secrets: the same for every signature of one URL, different for different files."""
    size: int | None = None
    """Its stored length, or None where nothing has asked the store yet or the store does not say."""
    version: str | None = None
    """Changes whenever the content does. It is the same from a listing, a `stat` and a read."""
    modified: float | None = None
    """Seconds since the epoch."""
    is_dir: bool = False

    @property
    def tells_changes(self) -> bool:
        """Whether `version` shows a change that keeps the size. It cannot if the store gives no tag and no time."""
        return self.version not in (None, f"{self.size}-0", f"{self.size}-")

    def __repr__(self) -> str:
        return f"FileInfo({self.name!r}, size={self.size}, version={self.version!r}, is_dir={self.is_dir})"


class Source(ABC):
    """The bytes of one version of one file. Making one costs no I/O."""

    info: FileInfo
    """Gains its size and version with the first read, if it lacked them."""
    is_local: bool = False
    """Reads have no latency worth hiding, so deep read-ahead would only spoil the CPU's caches."""
    is_ranged: bool = True
    """Reads may overlap and come in any order. Once this is False, ask for one at a time, front to back."""
    block_bytes: int = 4 << 20
    """The size of read that suits the store."""

    @abstractmethod
    async def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill `buffer` from `offset` and return the count, which is short only at the end of the file.

        Passing faults are retried inside. Bytes of another version raise `SourceChangedError`. A read that was
        cancelled may still write to `buffer`.
        """

    @abstractmethod
    async def aclose(self) -> None:
        """Release the descriptor or stream, if there is one."""
