"""Statistics of the features in a sample of records, and the specs inferred from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from aiorecords.errors import ParseError
from aiorecords.formats.example.decode import parse_error
from aiorecords.formats.example.features import FeatureSpec, FixedLenFeature, FixedLenSequenceFeature, RaggedFeature
from aiorecords.formats.example.schemaless import FeatureGroup, find_groups
from aiorecords.formats.records import Records


@dataclass
class FeatureSummary:
    """The statistics of one feature. The lengths count the values in a record, or in a step of a feature list."""

    dtypes: dict[str, int] = field(default_factory=dict)
    """How often each stored type was seen. Empty if the feature never had one."""
    record_count: int = 0
    """The records that have the feature, even with no values."""
    min_length: int | None = None
    max_length: int = 0


class Schema:
    """The features of all the Examples or SequenceExamples added so far."""

    def __init__(self) -> None:
        self.record_count = 0
        self.features: dict[str, FeatureSummary] = {}
        """An Example's features, or a SequenceExample's context."""
        self.feature_lists: dict[str, FeatureSummary] = {}

    def add(self, records: Records) -> None:
        """Add `records` to the statistics. If one of them is malformed, raise `ParseError` and add none."""
        groups, failure = find_groups(records, with_lists=True)
        if failure is not None:
            raise parse_error(records, None, failure)
        self.record_count += len(records)
        for (in_lists, name), same_name in groupby(groups, lambda group: (group.in_lists, group.name)):
            summaries = self.feature_lists if in_lists else self.features
            _add_groups(summaries.setdefault(name, FeatureSummary()), list(same_name))

    def feature_specs(self) -> dict[str, FeatureSpec]:
        """A spec for each feature that has a type: fixed if every record has the same number of values, else ragged."""
        specs: dict[str, FeatureSpec] = {}
        for name, dtype, shape in _typed(self.features):
            is_everywhere = self.features[name].record_count == self.record_count
            specs[name] = FixedLenFeature(shape, dtype) if shape is not None and is_everywhere else RaggedFeature(dtype)
        return specs

    def list_specs(self) -> dict[str, FeatureSpec]:
        """A spec for each feature list that has a type: padded if all steps have one length, else ragged."""
        return {
            name: RaggedFeature(dtype) if shape is None else FixedLenSequenceFeature(shape, dtype, allow_missing=True)
            for name, dtype, shape in _typed(self.feature_lists)
        }


def _add_groups(summary: FeatureSummary, groups: list[FeatureGroup]) -> None:
    summary.record_count += len(np.unique(np.concatenate([group.rows for group in groups])))
    for group in groups:
        lengths = np.diff(group.splits)
        if group.dtype is not None:
            summary.dtypes[group.dtype] = summary.dtypes.get(group.dtype, 0) + len(lengths)
        if not group.is_stepless:
            shortest = int(lengths.min())
            summary.min_length = shortest if summary.min_length is None else min(summary.min_length, shortest)
            summary.max_length = max(summary.max_length, int(lengths.max()))


def _typed(summaries: dict[str, FeatureSummary]) -> Iterator[tuple[str, str, tuple[int, ...] | None]]:
    """Each feature that has a type, with that type, and its shape if its length never varies."""
    for name, summary in sorted(summaries.items()):
        if len(summary.dtypes) > 1:
            found = " and ".join(f"{dtype} in {count}" for dtype, count in sorted(summary.dtypes.items()))
            raise ParseError(
                f"No spec fits feature {name!r}: expected one type in the sample, but found {found}. "
                "Parse single records without a spec, or write a spec that leaves it out."
            )
        length = summary.max_length
        shape = None if length == 0 or summary.min_length != length else () if length == 1 else (length,)
        yield from ((name, dtype, shape) for dtype in summary.dtypes)
