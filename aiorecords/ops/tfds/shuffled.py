"""The global shuffle, over the records that a TFDS split selects."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from aiorecords.engine import Call, Length, ShardSpec, operator
from aiorecords.engine.checkpoint.start import Consumed
from aiorecords.errors import IndexMismatchError
from aiorecords.ops.reading.random_access.catalog import Catalog
from aiorecords.ops.reading.random_access.global_shuffle import GlobalShuffle
from aiorecords.ops.sharding.records import RankRecords
from aiorecords.ops.tfds.shards import TfdsShards, check_names
from aiorecords.values.composite import Indices


@operator
class TfdsShuffle(GlobalShuffle):
    name = "read_tfds"
    in_order: TfdsShards = field(kw_only=True)
    """The reader of the same records."""

    def options(self) -> Call:
        return self.in_order.selection(super().options(), self.layout.identity())

    def describe(self) -> Call:
        return self.in_order.described(self.options())

    def length(self, may_read: bool) -> Length:
        total = self.in_order.length(may_read)
        return RankRecords(0, total, (), self.shards).length if isinstance(total, int) else None

    def total_in(self, catalog: Catalog) -> int:
        check_names(self.paths, catalog.files)
        found = np.diff(catalog.first_records(catalog.firsts), append=len(catalog))
        for index in np.flatnonzero(found != self.in_order.counts)[:1].tolist():
            name, stated = catalog.files[index].name, self.in_order.counts[index]
            problem = f"has {found[index]} records, but its dataset's metadata says {stated}. Restore the file."
            raise IndexMismatchError(f"{name} {problem}", url=name)
        return int(self._spans()[1].sum())

    def rank_records(self, key: int, total: int, history: Sequence[Consumed]) -> RankRecords:
        return _SelectedRecords(key, history, self.shards, *self._spans())

    def _spans(self) -> tuple[Indices, Indices]:
        """The number in the catalog of each shard's first selected record, and how many are selected."""
        sizes = np.array(self.in_order.counts, np.int64)
        starts = np.cumsum(sizes) - sizes
        for index, rows in self.in_order.selected:
            starts[index], sizes[index] = starts[index] + rows.start, len(rows)
        return starts, sizes


class _SelectedRecords(RankRecords):
    def __init__(
        self, key: int, history: Sequence[Consumed], shards: Sequence[ShardSpec], starts: Indices, sizes: Indices
    ) -> None:
        super().__init__(key, int(sizes.sum()), history, shards)
        self._ends = np.cumsum(sizes)
        self._shifts = starts - (self._ends - sizes)

    def numbers(self, start: int, stop: int) -> Indices:
        ordinals = super().numbers(start, stop)
        numbers: Indices = ordinals + self._shifts[self._ends.searchsorted(ordinals, "right")]
        return numbers
