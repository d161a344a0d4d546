"""Decoding the records of a TFDS folder. A whole run of them goes through the native Example parser in one call."""

import math
from typing import Any

import numpy as np

from aiorecords.formats.example.columns import ColumnRequest, ExampleColumnParser, RecordFailure, VariableColumn
from aiorecords.formats.example.decode import parse_error
from aiorecords.formats.records import Records
from aiorecords.formats.tfds.features import FeatureTree
from aiorecords.formats.tfds.fields import Allowance, TfdsField
from aiorecords.formats.tfds.messages import InvalidTfds
from aiorecords.values import nested
from aiorecords.values.items import Columns, Objects, Outcome

MAX_RESERVED_BYTES = 32 << 20
"""For what even empty records take in one call: a row split in each column, and the defaults of optional features."""


class TfdsDecoder:
    """It can be pickled, and several threads may use it at once."""

    def __init__(self, tree: FeatureTree, decodes_images: bool, max_record_bytes: int) -> None:
        self.tree = tree
        self.decodes_images = decodes_images
        self._max_record_bytes = max_record_bytes
        requests: list[ColumnRequest] = []
        self._fields = [TfdsField(leaf, requests, decodes_images, max_record_bytes) for leaf in tree.leaves]
        self._parser = ExampleColumnParser(requests, "Example")
        default_bytes = sum(field.default_bytes for field in self._fields)
        self._max_count = max(1, MAX_RESERVED_BYTES // (default_bytes + 8 * len(requests)))
        self._may_fill = default_bytes <= min(max_record_bytes, MAX_RESERVED_BYTES)
        self.is_dense = self._may_fill and all(field.is_dense for field in self._fields)
        """Whether valid records become `Columns`, with no work in Python for each."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TfdsDecoder, (self.tree, self.decodes_images, self._max_record_bytes)

    def decode(self, records: Records, max_bytes: float = math.inf) -> Outcome:
        """Elements up to the first record that fails. It may stop sooner, as it does once they pass `max_bytes`."""
        if not (count := min(self._max_count, len(records))):
            return Outcome(Objects([]))
        # As one batch, which is lost whole if a record in it does not parse.
        parsed = self._parser.parse(records.slice(0, count), np.array([0, count], np.int64))
        if parsed.failure:
            items, error = self.decode(records.slice(0, parsed.failure.row), max_bytes)
            is_reached = len(items) == parsed.failure.row
            return Outcome(items, parse_error(records, None, parsed.failure) if is_reached else error)
        items, problem = self._elements(parsed.columns, count, max_bytes)
        return Outcome(items, parse_error(records, None, RecordFailure(len(items), problem)) if problem else None)

    def _elements(self, columns: list[VariableColumn], count: int, max_bytes: float) -> tuple[Columns | Objects, str]:
        """The elements, and the problem of the record after them if it has one."""
        dense = [field.dense(columns, count) if field.is_dense and self._may_fill else None for field in self._fields]
        if all(array is not None for array in dense):
            return Columns(nested.map_leaves(dense.__getitem__, self.tree.structure), count), ""
        allowance, problem, rows = Allowance(self._max_record_bytes), "", []
        values = [
            field.each(columns, allowance) if array is None else Columns(array, count).tolist()
            for field, array in zip(self._fields, dense, strict=True)
        ]
        try:
            for row in zip(*values, strict=True):
                rows.append(row)
                max_bytes, allowance.used = max_bytes - allowance.used, 0
                if max_bytes < 0:
                    break
        except InvalidTfds as error:
            problem = str(error)
        leaves = list(zip(*rows, strict=True))
        return Objects(
            list(nested.transpose(self.tree.structure, leaves.__getitem__, len(rows))) if rows else []
        ), problem
