"""Going through TFRecord files a block at a time, knowing where each file ends and where it is damaged.

This is one pass of the usual reader, so it fetches ahead across files, and no record becomes a Python object.
"""

import contextlib
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from aiorecords.cli.inputs import Inputs
from aiorecords.dataset import Dataset
from aiorecords.errors import DataError
from aiorecords.formats.compression.streams import detect_compression
from aiorecords.formats.protocols import OnSkip, Splitter, SplitterState
from aiorecords.formats.records import LENGTH, OFFSET, Records
from aiorecords.formats.tfrecord.framing import FRAME_BYTES, TFRecordFormat
from aiorecords.readers import read_tfrecord
from aiorecords.storage.source import FileInfo
from aiorecords.values.composite import Indices
from aiorecords.values.items import Objects, Outcome


class Piece(NamedTuple):
    """What one block of a file completed."""

    records: Records
    damage: list[DataError]
    is_last: bool

    @property
    def ends(self) -> Indices:
        """The offset in the file, after inflating, at which each record ends."""
        return self.records.table[:, OFFSET] + self.records.table[:, LENGTH] + FRAME_BYTES


def pieces(inputs: Inputs, *, past_damage: bool = False, plain_only: bool = False, **options: Any) -> Dataset[Piece]:
    """The pieces of all the files. Damage is an error, unless `past_damage` has it listed in the pieces."""
    plan = inputs.plan(read_tfrecord, **options)
    form = _PieceFormat(inputs.max_record_bytes, past_damage, plain_only)
    return Dataset(replace(plan, format=form, compression="none" if plain_only else plan.compression))


@contextlib.contextmanager
def by_file(inputs: Inputs, **options: Any) -> Iterator[Iterator[tuple[FileInfo, Iterator[Piece]]]]:
    """Each file with its `pieces`. A caller that has caught an error in one file may go on to the next."""
    is_read = False

    def until_file_end(stream: Iterator[Piece]) -> Iterator[Piece]:
        nonlocal is_read
        for piece in stream:
            is_read = piece.is_last
            yield piece
            if is_read:
                return

    def files() -> Generator[tuple[FileInfo, Iterator[Piece]], None, None]:
        nonlocal is_read
        rest = deque(inputs.files)
        while rest:  # An error ends a pass, so another takes up the files after it.
            with pieces(inputs.only(list(rest)), **options).iterator() as stream:
                is_read = True
                while rest and is_read:
                    is_read = False
                    yield rest.popleft(), until_file_end(stream)

    with contextlib.closing(files()) as each:
        yield each


@dataclass(frozen=True)
class _PieceFormat(TFRecordFormat):
    past_damage: bool = False
    plain_only: bool = False

    def splitter(self, name: str, place: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return _PieceSplitter(self, name, place)


class _PieceSplitter(Splitter):
    def __init__(self, form: _PieceFormat, name: str, place: SplitterState) -> None:
        self._form = form
        self._name = name
        self._damage: list[DataError] = []
        self._inner = TFRecordFormat.splitter(form, name, place, self._damage.append if form.past_damage else None)

    @property
    def state(self) -> SplitterState:
        return self._inner.state

    @property
    def wanted_offset(self) -> int | None:
        return self._inner.wanted_offset

    def feed(self, data: memoryview) -> Outcome:
        if self._form.plain_only and not self.wanted_offset:
            kind = detect_compression(bytes(data[:1024]), self._form.is_uncompressed)
            if kind != "none":
                problem = f"it is compressed with {kind}, so it cannot have an index. `aiorecords convert` unpacks it."
                return Outcome(Objects([]), DataError(f"{self._name}: {problem}", url=self._name))
        return self._piece(self._inner.feed(data), is_last=False)

    def finish(self) -> Outcome:
        return self._piece(self._inner.finish(), is_last=True)

    def _piece(self, outcome: Outcome, *, is_last: bool) -> Outcome:
        records, error = outcome
        assert isinstance(records, Records)
        piece = Piece(records, self._damage.copy(), is_last and error is None)
        self._damage.clear()
        return Outcome(Objects([piece], records.nbytes), error)
