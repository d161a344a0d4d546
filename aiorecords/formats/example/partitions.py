"""Features that are put together from several stored ones: ragged partitions, and sparse indices with their values.

The stored features arrive as ragged arrays whose rows are called cells here. A cell is a record, or one step of a
feature list. All that a record claims about its own structure is checked.
"""

from collections.abc import Sequence

import numpy as np

from aiorecords.formats.example import features
from aiorecords.formats.example.features import KeyedPartition, SparseFeature
from aiorecords.values.composite import Array, Indices, Ragged, Sparse

MAX_EMPTY_ROWS = 1 << 24
"""How far the rows of a batch may outnumber its values under ValueRowIds, where a few bytes can ask for any number."""


class CellError(Exception):
    """The stored features of one cell do not fit together."""

    def __init__(self, cell: int, problem: str) -> None:
        self.cell = cell
        self.problem = problem


def split_evenly(cells: Ragged, length: int) -> Ragged:
    """`cells` with the items of each grouped in rows of `length`."""
    counts = np.diff(cells.row_splits)
    if (cell := _first(counts % length != 0)) is not None:
        raise CellError(cell, f"expected a multiple of {length} items for UniformRowLength, but found {counts[cell]}")
    items, splits = cells.values, cells.row_splits
    if isinstance(items, Ragged):
        return Ragged(Ragged(items, np.arange(0, int(splits[-1]) + 1, length, dtype=splits.dtype)), splits // length)
    return Ragged(items.reshape(len(items) // length, length, *items.shape[1:]), splits // length)


def split_by(cells: Ragged, partition: KeyedPartition, stored: Ragged) -> Ragged:
    """`cells` with the items of each grouped in rows, as the same cell of `stored` says."""
    counts = np.diff(cells.row_splits).astype(np.int64)
    numbers, sizes = np.asarray(stored.values), np.diff(stored.row_splits)
    if isinstance(partition, features.ValueRowIds):
        lengths, row_counts, bad = _lengths_from_ids(numbers, sizes, counts)
    else:
        lengths, row_counts, bad = _lengths_from_offsets(partition, numbers, sizes, counts)
    if (cell := _first(bad)) is not None:
        found = numbers[stored.row_splits[cell] : stored.row_splits[cell + 1]]
        raise CellError(
            cell,
            f"expected {partition.key!r} to hold the {type(partition).__name__} of {counts[cell]} items, "
            f"but found {np.array2string(found, threshold=12, separator=', ')}",
        )
    dtype = cells.row_splits.dtype
    return Ragged(Ragged(cells.values, _splits(lengths).astype(dtype)), _splits(row_counts).astype(dtype))


def merge_sparse(spec: SparseFeature, values: Ragged, indices: Sequence[Ragged], is_batch: bool) -> Sparse:
    """The sparse array that has each of `values` at the position that `indices` give, one for each dimension."""
    counts, shape = np.diff(values.row_splits), np.ravel(spec.size).tolist()
    columns = [_cell_ids(counts)]
    for key, size, index in zip(spec.index_key, shape, indices, strict=True):
        numbers, sizes = np.asarray(index.values), np.diff(index.row_splits)
        if (cell := _first(sizes != counts)) is not None:
            wanted = f"as many indices in {key!r} as values in {spec.value_key!r}, {counts[cell]}"
            raise CellError(cell, f"expected {wanted}, but found {sizes[cell]}")
        if (bad := _first((numbers < 0) | (numbers >= size))) is not None:
            problem = f"expected indices from 0 to {size - 1} in {key!r}, but found {numbers[bad]}"
            raise CellError(int(columns[0][bad]), problem)
        columns.append(numbers)
    first = 0 if is_batch else 1
    order = slice(None) if spec.already_sorted else np.lexsort(columns[::-1])
    dense_shape = np.array([len(counts), *shape][first:], np.int64)
    return Sparse(np.stack(columns[first:], axis=1)[order], np.asarray(values.values)[order], dense_shape)


def _lengths_from_offsets(
    partition: KeyedPartition, numbers: Indices, sizes: Indices, counts: Indices
) -> tuple[Indices, Indices, Array]:
    """The length of each row, the number of rows in each cell, and which cells are bad."""
    cell_ids, bad = _cell_ids(sizes), np.zeros(len(sizes), bool)
    is_first = np.diff(cell_ids, prepend=-1) != 0
    bad[cell_ids[(numbers < 0) | (numbers > counts[cell_ids])]] = True
    if isinstance(partition, features.RowLengths):
        lengths = numbers
    elif isinstance(partition, features.RowStarts):
        lengths = np.where(np.roll(is_first, -1), counts[cell_ids], np.roll(numbers, -1)) - numbers
    else:
        lengths = numbers - np.where(is_first, 0, np.roll(numbers, 1))
    if isinstance(partition, features.RowSplits):
        # The first split ends no row. If it is not zero, the lengths will not add up.
        lengths, cell_ids, sizes = lengths[~is_first], cell_ids[~is_first], np.maximum(sizes - 1, 0)
    bad[cell_ids[lengths < 0]] = True
    return lengths, sizes, bad | (np.diff(_splits(lengths)[_splits(sizes)]) != counts)


def _lengths_from_ids(ids: Indices, sizes: Indices, counts: Indices) -> tuple[Indices, Indices, Array]:
    """The results of `_lengths_from_offsets`, for a `ValueRowIds` partition."""
    cell_ids, bad = _cell_ids(sizes), sizes != counts
    bad[cell_ids[(ids < 0) | ((ids < np.roll(ids, 1)) & (np.diff(cell_ids, prepend=-1) == 0))]] = True
    row_counts = np.zeros(len(sizes), np.int64)
    if bad.any():
        return ids, row_counts, bad
    limit = len(ids) + MAX_EMPTY_ROWS
    row_counts[sizes > 0] = np.minimum(ids[np.cumsum(sizes)[sizes > 0] - 1], limit) + 1
    if row_counts.sum() > limit:
        problem = f"expected row ids that leave at most {MAX_EMPTY_ROWS} rows empty, but found {ids.max()}"
        raise CellError(int(cell_ids[ids.argmax()]), problem)
    return np.bincount(ids + _splits(row_counts)[cell_ids]), row_counts, bad


def _cell_ids(sizes: Array) -> Indices:
    return np.repeat(np.arange(len(sizes)), sizes)


def _splits(lengths: Array) -> Indices:
    return np.concatenate([[0], np.cumsum(lengths)])


def _first(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None
