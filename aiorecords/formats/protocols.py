"""What the engine asks of a file format and of a decoder. All of it is blocking code, run on threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from aiorecords.calls import Call
from aiorecords.errors import DataError
from aiorecords.values.items import Items, Objects, Outcome
from aiorecords.versioning import Versioned

OnSkip = Callable[[DataError], None]
"""Told of each damaged place that is passed over. If it raises, that error ends the file instead."""


def unless_skipped(error: DataError, on_skip: OnSkip | None) -> Exception | None:
    """The error that ends the file, or None if the damage is to be passed over."""
    if on_skip is None:
        return error
    try:
        on_skip(error)
    except Exception as refusal:
        return refusal
    return None


class SplitterState(NamedTuple):
    """A point in a file's inflated bytes at which splitting can start afresh. It goes into checkpoints."""

    offset: int = 0
    number: int = 0
    """The number of the record there."""
    extra: Any = None
    """Whatever else the format must know there: small, plain JSON, and none of the file's data."""


class Splitter(ABC):
    """Cuts one file's inflated bytes into elements. The elements never depend on how the bytes were divided."""

    @property
    @abstractmethod
    def state(self) -> SplitterState:
        """A new splitter started here gives exactly the elements that this one has yet to give."""

    @property
    @abstractmethod
    def wanted_offset(self) -> int | None:
        """Where the next `feed` must start, or None once no more bytes are needed.

        Usually that is where the last one ended. It may lie further on, say after reading a header on resume.
        """

    @abstractmethod
    def feed(self, data: memoryview) -> Outcome:
        """The elements that `data` completes. They may keep `data`, which nobody writes to again."""

    @abstractmethod
    def finish(self) -> Outcome:
        """The elements that the end of the file completes. A part of a record left over is an error."""

    def flush(self) -> Outcome:
        """In place of `finish` when the rest of the file is lost: the whole elements that are still held back."""
        return Outcome(Objects([]))


class Format(Versioned, ABC):
    """A way to cut files into elements, with its options. It is immutable and can be pickled."""

    name: ClassVar[str]
    """The reader that users call, such as `read_fixed`."""
    has_indexes = False
    """Whether an index file beside a file can give its records' count and offsets."""
    sample_bytes = 0
    """How much of the first file `inferred` needs to see."""

    @abstractmethod
    def identity(self) -> Call:
        """The reader's name and the options that decide its elements, such as `read_fixed(record_bytes=8)`.

        Checkpoints and cache keys hold this text, so it must never change for the same options.
        """

    @abstractmethod
    def splitter(self, name: str, place: SplitterState, on_skip: OnSkip | None) -> Splitter:
        """A splitter for the file `name` from `place` on. Without `on_skip`, damage is an error."""

    def is_uncompressed(self, head: bytes) -> bool:
        """Whether a file that starts with `head` is surely not compressed, whatever magic bytes it has."""
        return False

    def inferred(self, name: str, sample: bytes, is_whole: bool) -> "Format":
        """This format with all that was left to be inferred settled from `sample`."""
        return self

    def range_splitter(
        self, name: str, start: int, stop: int, size: int, place: SplitterState | None, on_skip: OnSkip | None
    ) -> Splitter | None:
        """A splitter for the records that start from byte `start` to `stop` of an uncompressed file of `size` bytes.

        None for a format whose records cannot be found from an arbitrary offset.
        """
        return None


class Decoder(Versioned, ABC):
    """Turns records into values. It can be pickled, and several threads may use it at once."""

    name: ClassVar[str]

    @abstractmethod
    def identity(self) -> Call:
        """As `Format.identity`."""

    @abstractmethod
    def decode(self, items: Items) -> Outcome:
        """One value for each element, up to the first that fails. An element is a record or a batch of records.

        `Records`, and `Batches` of them, are the fast forms; any other holds bytes, or arrays or lists of bytes.
        """
