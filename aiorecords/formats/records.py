"""Packed records: a few large buffers, and a table with a row for each record.

Slicing, joining and reordering touch only the table. Each row also says where its record came from, so an error can
name the file and the offset at any later stage.
"""

import threading
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from aiorecords._native import core
from aiorecords.errors import DataError
from aiorecords.values.collate import object_array
from aiorecords.values.composite import Indices
from aiorecords.values.items import LAZY_BYTES, Items, scaled

E = TypeVar("E", bound=DataError)

# The table's columns, as in kernels/records.h.
BUFFER, START, LENGTH, ORIGIN, NUMBER, OFFSET = range(6)
TABLE_WIDTH = 6
UNKNOWN = -1

_origin_names: list[str] = []
_origin_ids: dict[str, int] = {}
_origin_lock = threading.Lock()


def origin_id(name: str) -> int:
    """The number that stands for the file `name` in the ORIGIN column."""
    if name not in _origin_ids:
        with _origin_lock:
            _origin_names.append(name)
            _origin_ids[name] = len(_origin_names) - 1
    return _origin_ids[name]


def origin_name(origin: int) -> str | None:
    return None if origin == UNKNOWN else _origin_names[origin]


class Records(Items):
    """Byte strings. Record `i` is `LENGTH` bytes from `START` in `buffers[BUFFER]`, by row `i` of `table`."""

    __slots__ = ("_nbytes", "buffers", "table")

    def __init__(self, buffers: tuple[Any, ...], table: Indices, nbytes: int | None = None) -> None:
        self.buffers = buffers
        self.table = table
        self._nbytes = nbytes

    @classmethod
    def of(cls, values: Sequence[bytes]) -> Self:
        """Records of unknown origin that hold a copy of `values`."""
        table = np.full((len(values), TABLE_WIDTH), UNKNOWN, np.int64)
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        table[:, BUFFER] = 0
        table[:, START] = np.cumsum(lengths) - lengths
        table[:, LENGTH] = lengths
        return cls((b"".join(values),), table)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        # Not numpy's sum: that releases the GIL, and taking it back from a busy thread costs milliseconds.
        if self._nbytes is None:
            self._nbytes = core.total_length(self.table) + self.table.nbytes
        return self._nbytes

    @property
    def reorder_bytes(self) -> int:
        return self.table.nbytes

    @property
    def is_lazy(self) -> bool:
        """Not if they are long, or would keep much larger buffers in memory while they wait for the consumer."""
        held = sum(memoryview(buffer).nbytes for buffer in self.buffers)
        return held <= 2 * self.nbytes and self.nbytes <= len(self) * LAZY_BYTES

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.buffers, self.table[start:stop], scaled(self._nbytes, stop - start, len(self)))

    def take(self, indices: Indices) -> Self:
        return type(self)(self.buffers, self.table.take(indices, axis=0))

    def tolist(self) -> list[Any]:
        return core.record_bytes(self.buffers, self.table)

    def stack(self) -> Any:
        return object_array(self.tolist())

    def layout(self) -> object:
        return type(self)

    def join(self, others: Sequence[Self]) -> Self:
        # Buffers that no row uses are released here, or a remainder carried from join to join would keep them all.
        return type(self)(*_with_table(core.join_records([(part.buffers, part.table) for part in (self, *others)])))

    def compact(self) -> Self:
        """A copy in one buffer of its own, for records that are kept long or are few of those in their buffers."""
        return type(self)(*_with_table(core.gather_records(self.buffers, self.table)))

    def error(self, kind: type[E], index: int, problem: str) -> E:
        """An error about record `index` that says where the record came from."""
        origin, number, offset = self.table[index, [ORIGIN, NUMBER, OFFSET]].tolist()
        if origin == UNKNOWN:
            return kind(f"record {index} of the input: {problem}", record=index)
        return record_error(kind, _origin_names[origin], number, offset, problem)


class RecordArena:
    """Numbered slots that each hold a copy of one record, so that a waiting record pins no download."""

    def __init__(self, kind: type[Records]) -> None:
        self._kind = kind
        self._slots = core.Arena()

    def store(self, records: Records, slots: Indices) -> None:
        """Put each record in its slot, in order."""
        self._slots.exchange(records.buffers, records.table, slots, False)

    def exchange(self, records: Records, slots: Indices) -> Records:
        """As `store`, and return the records that were evicted."""
        return self._kind(*_with_table(self._slots.exchange(records.buffers, records.table, slots, True)))

    def read(self, slots: Indices) -> Records:
        return self._kind(*_with_table(self._slots.read(slots)))


def record_error(kind: type[E], name: str, number: int, offset: int, problem: str) -> E:
    """An error about record `number`, which starts at byte `offset` of the file `name`."""
    return kind(f"{name}: record {number} at byte {offset}: {problem}", url=name, record=number, offset=offset)


def _with_table(packed: tuple[tuple[Any, ...], core.Block]) -> tuple[tuple[Any, ...], Indices]:
    return packed[0], np.frombuffer(memoryview(packed[1]), np.int64).reshape(-1, TABLE_WIDTH)
