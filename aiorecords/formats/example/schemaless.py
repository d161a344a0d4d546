"""Parsing Examples without a spec: every feature that the records hold."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aiorecords._native import arrays, core
from aiorecords.formats.example.columns import KINDS, MALFORMED, RecordFailure
from aiorecords.formats.example.features import NUMPY_TYPES
from aiorecords.formats.records import Records
from aiorecords.values.composite import Array, Indices, Ragged


class FeatureGroup(NamedTuple):
    """The occurrences of one name with one type. Number `i` is `values[splits[i]:splits[i + 1]]` of record `rows[i]`.

    Each step of a feature list is an occurrence, and a list of no steps is one too, in a group of its own.
    """

    name: str
    in_lists: bool
    dtype: str | None
    rows: Indices
    splits: Indices
    values: Array
    is_stepless: bool


def find_groups(records: Records, *, with_lists: bool) -> tuple[list[FeatureGroup], RecordFailure | None]:
    """The features of the records before the first malformed one, by name. A name's group with no type comes last."""
    found, row_count = core.group_features(records.buffers, records.table, with_lists)
    groups = [_group(*parts) for parts in found]
    groups.sort(key=lambda group: (group.in_lists, group.name, group.dtype is None))
    return groups, None if row_count == len(records) else RecordFailure(row_count, MALFORMED.format("Example"))


def parse_singles(records: Records) -> tuple[list[dict[str, Any]], RecordFailure | None]:
    """For each record, a flat array for each of its features."""
    groups, failure = find_groups(records, with_lists=False)
    elements: list[dict[str, Any]] = [{} for _ in range(len(records) if failure is None else failure.row)]
    for name, _, _, rows, splits, values, _ in groups:
        for row, value in zip(rows.tolist(), arrays.split(values, splits.tolist()), strict=True):
            elements[row][name] = value
    return elements, failure


def parse_batches(records: Records, splits: Indices) -> tuple[list[dict[str, Any]], RecordFailure | None]:
    """For each batch, a matrix for each feature that has one length throughout it, and a `Ragged` for each other."""
    groups, failure = find_groups(records, with_lists=False)
    bounds = splits.tolist()
    batches: list[dict[str, Any]] = [{} for _ in bounds[1:]]
    first_seen: dict[tuple[int, str], tuple[int, str]] = {}
    failures = [] if failure is None else [failure]
    for group in groups:
        for number, first, stop in _runs(group.rows, bounds):
            if group.name not in batches[number]:
                batches[number][group.name] = _batch_value(group, first, stop, bounds[number], bounds[number + 1])
            if group.dtype is not None:
                here = int(group.rows[first]), group.dtype
                earlier, later = sorted([first_seen.setdefault((number, group.name), here), here])
                if earlier != later:
                    problem = f"expected {earlier[1]}, as earlier in its batch, but found {later[1]}"
                    failures.append(RecordFailure(later[0], f"feature {group.name!r} has the wrong type: {problem}."))
    failure = min(failures, default=None)
    return (batches if failure is None else batches[: bisect_right(bounds, failure.row) - 1]), failure


def _group(key: bytes, in_lists: int, kind: int, rows: Any, splits: Any, values: Any, padding: int) -> FeatureGroup:
    is_stepless = kind == len(KINDS)
    dtype = None if is_stepless else KINDS[kind]
    numpy_type = NUMPY_TYPES[dtype or "float32"]
    array = values if dtype == "bytes" else np.frombuffer(values, numpy_type, -1, padding)
    name = key.decode(errors="surrogateescape")
    rows, splits = np.frombuffer(rows, np.int64, -1, padding), np.frombuffer(splits, np.int64, -1, padding)
    return FeatureGroup(name, bool(in_lists), dtype, rows, splits, array, is_stepless)


def _runs(rows: Indices, bounds: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each batch that some of `rows` lie in, with the range of those rows."""
    first = 0
    while first < len(rows):
        number = bisect_right(bounds, int(rows[first])) - 1
        stop = int(rows.searchsorted(bounds[number + 1]))
        yield number, first, stop
        first = stop


def _batch_value(group: FeatureGroup, first: int, stop: int, first_row: int, stop_row: int) -> Array | Ragged:
    splits, row_count = group.splits[first : stop + 1], stop_row - first_row
    (values,), lengths = arrays.split(group.values, [int(splits[0]), int(splits[-1])]), splits[1:] - splits[:-1]
    longest = int(lengths.max())
    if longest * row_count == len(values):
        return values.reshape(row_count, longest)
    row_splits = np.zeros(row_count + 1, np.int64)
    row_splits[group.rows[first:stop] - (first_row - 1)] = lengths
    return Ragged(values, row_splits.cumsum())
