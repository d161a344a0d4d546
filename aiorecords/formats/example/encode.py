"""Serializing dicts and columns as Examples, in native code. `conversion` decides how each value is stored."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from aiorecords._native import core
from aiorecords.errors import ArgumentTypeError, EncodeError
from aiorecords.formats.example.conversion import EncodedColumn, many_rows, one_row
from aiorecords.formats.tfrecord.framing import FRAME_BYTES, Framed
from aiorecords.versioning import versioned

MAX_MESSAGE_BYTES = 2**31 - 1
FRAME_CHUNK_BYTES = 2 << 20


@versioned("encode_example", 1)
def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serialize a `tf.train.Example` with one feature for each entry of `features`.

    Ints and bools are stored as int64, floats as float32, and bytes and str (in UTF-8) as bytes. A list or array of
    them is flattened: give its shape when parsing. Rounding float64 to float32 is the only change allowed, and any
    value that needs another raises `EncodeError`.

    >>> record = ar.encode_example({"label": 3, "name": "cat", "box": np.eye(2)})
    >>> ar.parse_example(record)
    {'box': array([1., 0., 0., 1.], dtype=float32), 'label': array([3]), 'name': array([b'cat'], dtype=object)}
    """
    message = core.encode_example(_as_dict(features, "features"), one_row)
    _check_size(len(message))
    return message


@versioned("encode_sequence_example", 1)
def encode_sequence_example(
    context: Mapping[str, Any] | None = None, feature_lists: Mapping[str, Any] | None = None
) -> bytes:
    """Serialize a `tf.train.SequenceExample`.

    `context` is as the features of `encode_example`. Each of `feature_lists` has a row for each step: a list, an
    array, a `Ragged` or a `Sparse`.

    >>> record = ar.encode_sequence_example({"id": 7}, {"words": [[1, 2], [3]]})
    >>> _, sequence, _ = ar.parse_sequence_example(record, sequence={"words": ar.RaggedFeature("int64")})
    >>> sequence["words"].to_list()
    [[1, 2], [3]]
    """
    lists = _columns({} if feature_lists is None else feature_lists, "feature_lists")
    message = core.encode_example(_as_dict({} if context is None else context, "context"), one_row, lists)
    _check_size(len(message))
    return message


def frame_columns(batch: Mapping[str, Any]) -> Iterator[Framed]:
    """An Example for each row of `batch`, in chunks of a few megabytes. Every value is checked before this returns."""
    columns = _columns(batch, "a batch")
    if not columns:
        raise EncodeError("a batch needs at least one column.")
    first = next(iter(columns))
    rows = columns[first].rows
    for name, column in columns.items():
        if column.rows != rows:
            raise EncodeError(f"feature {name!r} has {column.rows} rows, but feature {first!r} has {rows}.")
    size = sum(column.nbytes + rows * (len(name) + 10) for name, column in columns.items())
    step = max(1, rows * FRAME_CHUNK_BYTES // max(size, 1))
    return (_frame_rows(columns, start, min(start + step, rows), rows) for start in range(0, rows, step))


def _frame_rows(columns: dict[str, EncodedColumn], start: int, stop: int, rows: int) -> Framed:
    if stop - start < rows:
        columns = {name: column.slice(start, stop) for name, column in columns.items()}
    ends = np.empty(stop - start, np.int64)
    data = memoryview(core.frame_examples(columns, ends))
    if len(data) > MAX_MESSAGE_BYTES:
        _check_size(int(np.diff(ends, prepend=0).max()) - FRAME_BYTES)
    return Framed(data, ends)


def _columns(values: Mapping[str, Any], what: str) -> dict[str, EncodedColumn]:
    return {name: many_rows(name, value) for name, value in _as_dict(values, what).items()}


def _as_dict(values: object, what: str) -> dict[str, Any]:
    if type(values) is dict:
        return values
    if not isinstance(values, Mapping):
        raise ArgumentTypeError(f"{what} must be a dict from feature names to values, not {type(values).__name__}")
    return dict(values)


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise EncodeError(f"the record would take {size} bytes, and protobuf reads less than 2 GiB. Split it.")
