"""Parsing Examples and SequenceExamples, one by one or in batches.

A whole chunk goes through the native parser in one call. What an element looks like never depends on its chunk.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, groupby, repeat
from typing import Any

import numpy as np

from aiorecords.calls import Call
from aiorecords.errors import ArgumentError, ArgumentTypeError, ParseError
from aiorecords.formats.example.columns import ColumnRequest, ExampleColumnParser, ParsedColumns, RecordFailure
from aiorecords.formats.example.features import (
    MAX_VALUES,
    Features,
    FeatureSpec,
    FixedLenSequenceFeature,
    ListSpec,
    checked_features,
)
from aiorecords.formats.example.fields import FeatureField
from aiorecords.formats.example.schemaless import parse_batches, parse_singles
from aiorecords.formats.protocols import Decoder, DenseParser
from aiorecords.formats.records import LENGTH, ORIGIN, UNKNOWN, Records
from aiorecords.values.composite import Indices
from aiorecords.values.items import Batches, Columns, Items, Objects, Outcome, concat
from aiorecords.versioning import versioned

_Specs = tuple[tuple[str, FeatureSpec], ...]

MAX_DECODERS = 64

_recent: dict[int, tuple[_Specs | None, "_RecordDecoder"]] = {}


class _RecordDecoder(Decoder):
    """Packs elements of any form into `Records`, parses them, and locates the errors."""

    @abstractmethod
    def _parse(self, records: Records, splits: Indices | None) -> tuple[Items, RecordFailure | None]:
        """A value for each batch, or without `splits` for each record, up to the first failure."""

    def decode(self, items: Items) -> Outcome:
        if isinstance(items, Records):
            return self._decode_packed(items, None)
        if isinstance(items, Batches) and isinstance(items.inner, Records):
            return self._decode_packed(items.inner, np.ascontiguousarray(items.splits, np.int64))
        given = items.tolist()
        elements, type_error = _as_bytes(given, self.name)
        parts = []
        for records, splits in _packed_runs(elements):
            part, error = self._decode_packed(records, splits)
            parts.append(part)
            if error is not None:
                if getattr(given[sum(map(len, parts))], "dtype", np.dtype(object)).kind == "S":
                    error.add_note("numpy's bytes type drops trailing zeros. Keep records in a list or object array.")
                return Outcome(concat(parts), error)
        return Outcome(concat(parts), type_error)

    def decode_one(self, element: object) -> Any:
        items, error = self.decode(Objects([element]))
        if error is not None:
            raise error
        return items.tolist()[0]

    def _decode_packed(self, records: Records, splits: Indices | None) -> Outcome:
        items, failure = self._parse(records, splits)
        return Outcome(items, None if failure is None else parse_error(records, splits, failure))


class ExampleDecoder(_RecordDecoder):
    """Gives a dict for each Example or batch of them: the `features`, or without those every feature that is there."""

    name = "parse_example"

    def __init__(self, features: Features | None = None) -> None:
        self._features = None if features is None else checked_features("features", features)
        if self._features == {}:
            raise ArgumentError("features is empty. Name at least one, or leave it out to get every feature.")
        columns: list[ColumnRequest] = []
        self._fields = [FeatureField(name, spec, False, columns) for name, spec in (self._features or {}).items()]
        self._is_fixed = all(field.is_fixed for field in self._fields)
        self._parser = ExampleColumnParser(columns, "Example")
        self._rows = self._parser.row_parser() if self._features and self._is_fixed else None

    def decode_one(self, element: object) -> Any:
        return (self._rows and type(element) is bytes and self._rows.parse(element)) or super().decode_one(element)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleDecoder, (self._features,)

    def identity(self) -> Call:
        return Call(self.name, (_describe(self._features),))

    def dense_parser(self) -> DenseParser | None:
        return self._parser.dense() if self._features and self._is_fixed else None

    def _parse(self, records: Records, splits: Indices | None) -> tuple[Items, RecordFailure | None]:
        if self._features is None:
            values, failure = parse_singles(records) if splits is None else parse_batches(records, splits)
            return Objects(values), failure
        parsed = self._parser.parse(records, splits)
        if self._is_fixed:
            arrays = dict(zip(self._features, parsed.columns, strict=True))
            if splits is None:
                return Columns(arrays, parsed.size), parsed.failure
            # Strings go straight into their batches, or the event loop would have to release each whole column.
            if all(parsed.row_counts()) and not any(array.dtype.hasobject for array in parsed.columns):
                splits = splits[: parsed.size + 1]
                return Batches(Columns(arrays, int(splits[-1])), splits), parsed.failure
        values, failure = _assemble(self._fields, parsed)
        return Objects(values), failure


class SequenceExampleDecoder(_RecordDecoder):
    """Gives `(context, sequence, lengths)` for each SequenceExample or batch of them."""

    name = "parse_sequence_example"

    def __init__(self, context: Features | None = None, sequence: Features | None = None) -> None:
        self._context = {} if context is None else checked_features("context", context)
        self._sequence = {} if sequence is None else checked_features("sequence", sequence, ListSpec)
        if not self._context and not self._sequence:
            raise ArgumentError("Both context and sequence are empty. Name at least one feature in either.")
        columns: list[ColumnRequest] = []
        self._context_fields = [FeatureField(name, spec, False, columns) for name, spec in self._context.items()]
        self._list_fields = [FeatureField(name, spec, True, columns) for name, spec in self._sequence.items()]
        self._padded = [field for field in self._list_fields if isinstance(field.spec, FixedLenSequenceFeature)]
        self._parser = ExampleColumnParser(columns, "SequenceExample")

    def __reduce__(self) -> tuple[Any, ...]:
        return SequenceExampleDecoder, (self._context, self._sequence)

    def identity(self) -> Call:
        # One text, so that a missing spec keeps its comma.
        return Call(self.name, (f"{_describe(self._context)}, {_describe(self._sequence)}",))

    def _parse(self, records: Records, splits: Indices | None) -> tuple[Items, RecordFailure | None]:
        parsed = self._parser.parse(records, splits)
        contexts, context_failure = _assemble(self._context_fields, parsed)
        sequences, list_failure = _assemble(self._list_fields, parsed)
        lengths = _dicts(self._padded, [parsed.lengths(field.first_column) for field in self._padded], parsed.size)
        failure = min(filter(None, [context_failure, list_failure]), default=None)
        return Objects(list(zip(contexts, sequences, lengths, strict=False))), failure


@versioned("parse_example", 1)
def parse_example(serialized: Any, features: Features | None = None) -> dict[str, Any]:
    """Parse one serialized Example, or a list or array of them as a batch, into a dict of numpy values.

    With `features`, the result is that of `tf.io.parse_single_example` or `tf.io.parse_example`. Without, it has every
    feature that is there: a flat array for one record, and for a batch a matrix, or a `Ragged` where lengths differ.

    >>> records = [ar.encode_example({"label": 3, "tokens": [5, 6]}), ar.encode_example({"label": 4, "tokens": [7]})]
    >>> ar.parse_example(records[0])
    {'label': array([3]), 'tokens': array([5, 6])}
    >>> features = {"label": ar.FixedLenFeature((), "int64"), "tokens": ar.RaggedFeature("int64")}
    >>> batch = ar.parse_example(records, features)
    >>> batch["label"], batch["tokens"].to_list()
    (array([3, 4]), [[5, 6], [7]])
    """
    result: dict[str, Any] = _example_decoder(features).decode_one(serialized)
    return result


@versioned("parse_sequence_example", 1)
def parse_sequence_example(
    serialized: Any, context: Features | None = None, sequence: Features | None = None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Parse one serialized SequenceExample, or a list or array of them as a batch, as `tf.io.parse_sequence_example`.

    The result is the context features, the feature lists, and the true number of steps of each list that is a
    `FixedLenSequenceFeature`, since a batch of those is padded. `context` takes any spec, and `sequence` takes
    `FixedLenSequenceFeature`, `RaggedFeature` and `VarLenFeature`.

    >>> records = [ar.encode_sequence_example({"id": n}, {"steps": [7] * n}) for n in (1, 2)]
    >>> context, sequence, lengths = ar.parse_sequence_example(
    ...     records, {"id": ar.FixedLenFeature((), "int64")}, {"steps": ar.FixedLenSequenceFeature((), "int64")}
    ... )
    >>> context["id"], sequence["steps"].tolist(), lengths["steps"]
    (array([1, 2]), [[7, 0], [7, 7]], array([1, 2]))
    """
    decoder = _cached_decoder(SequenceExampleDecoder, _frozen("context", context), _frozen("sequence", sequence))
    contexts, sequences, lengths = decoder.decode_one(serialized)
    return contexts, sequences, lengths


def parse_error(records: Records, splits: Indices | None, failure: RecordFailure) -> ParseError:
    row, problem = failure
    if (size := records.table[row, LENGTH]) > MAX_VALUES:
        problem = f"it has {size} bytes, and protobuf reads less than 2 GiB."
    if records.table[row, ORIGIN] != UNKNOWN:
        return records.error(ParseError, row, problem)
    # The record's index in the chunk would mean nothing to the user.
    if splits is None:
        return ParseError(f"Cannot parse a record: {problem}")
    index = row - int(splits[bisect_right(splits.tolist(), row) - 1])
    return ParseError(f"record {index} of the batch: {problem}", record=index)


def _example_decoder(features: Features | None) -> _RecordDecoder:
    """Checking and hashing the specs takes longer than parsing a record, so a dict that comes again is recognized."""
    if type(features) is not dict:
        return _cached_decoder(ExampleDecoder, _frozen("features", features))
    specs, decoder = _recent.get(id(features), (None, None))
    if decoder is None or specs != tuple(features.items()):
        if len(_recent) >= MAX_DECODERS:
            _recent.clear()
        specs = _frozen("features", features)
        _recent[id(features)] = specs, (decoder := _cached_decoder(ExampleDecoder, specs))
    return decoder


def _frozen(argument: str, features: Features | None) -> _Specs | None:
    return None if features is None else tuple(checked_features(argument, features).items())


@lru_cache(maxsize=MAX_DECODERS)
def _cached_decoder(kind: type[_RecordDecoder], *arguments: _Specs | None) -> _RecordDecoder:
    return kind(*(None if specs is None else dict(specs) for specs in arguments))


def _describe(features: Features | None) -> str:
    # Sorted, because a spec that was built from a set has another order in each process.
    return "" if features is None else repr(dict(sorted(features.items())))


def _assemble(fields: list[FeatureField], parsed: ParsedColumns) -> tuple[list[dict[str, Any]], RecordFailure | None]:
    results = [field.values(parsed) for field in fields]
    failure = min(filter(None, [parsed.failure, *(failure for _, failure in results)]), default=None)
    return _dicts(fields, [values for values, _ in results], parsed.size), failure


def _dicts(fields: Sequence[FeatureField], columns: Sequence[list[Any]], count: int) -> list[dict[str, Any]]:
    """As many dicts as the shortest column has values, or `count` if there is no column."""
    names = [field.name for field in fields]
    rows = zip(*columns, strict=False) if columns else repeat((), count)
    return list(map(dict, map(zip, repeat(names), rows)))


def _as_bytes(elements: list[Any], operator: str) -> tuple[list[bytes | list[bytes]], ArgumentTypeError | None]:
    """Each element as a record or a list of records, up to the first that is neither."""
    result: list[bytes | list[bytes]] = []
    for element in elements:
        value = element.tolist() if isinstance(element, np.ndarray) else element
        is_batch = isinstance(value, list | tuple)
        records = value if is_batch else [value]
        wrong_types = [kind for kind in set(map(type, records)) if not issubclass(kind, bytes | bytearray | memoryview)]
        if wrong_types:
            found = f"{type(element).__name__} of {wrong_types[0].__name__}" if is_batch else type(value).__name__
            problem = f"{operator} needs a serialized record (bytes), or a flat list or array of them, but got {found}."
            return result, ArgumentTypeError(problem)
        result.append(list(map(bytes, records)) if is_batch else bytes(value))
    return result, None


def _packed_runs(elements: list[Any]) -> Iterator[tuple[Records, Indices | None]]:
    for kind, group in groupby(elements, type):
        run = list(group)
        if kind is bytes:
            yield Records.of(run), None
        else:
            yield Records.of(list(chain.from_iterable(run))), np.array([0, *accumulate(map(len, run))], np.int64)
