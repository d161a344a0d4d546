"""Rows of any format as plain values. A field whose type the output lacks gets a warning, once."""

import logging
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from aiorecords.cli.rows import PLAIN_TYPES, NoisyFloat, RoundedFloat, fields, plain
from aiorecords.errors import EncodeError

LocatedRows = Callable[[], Iterator[tuple[str, Any]]]

FLATTEN = "--flatten gives each of its fields a name such as a.b. "

_IN_ANY: dict[type, str] = {
    np.datetime64: "dates and timestamps become ISO 8601 text with no zone, in UTC if they had one",
    np.timedelta64: "durations and times of day become text, such as '5 seconds'",
    Decimal: "decimals become text, with all their digits",
    NoisyFloat: "digits beyond those that float64 holds are dropped",
}
_CASTS: dict[str, dict[type, str]] = {
    "tfrecord": _IN_ANY | {np.float64: "float64 becomes float32"},
    "jsonl": _IN_ANY | {bytes: 'bytes become text where they are UTF-8, and otherwise {"$base64": ...}'},
    "csv": _IN_ANY | {bytes: "bytes become text", list: "a list of one value becomes that value"},
}

_log = logging.getLogger("aiorecords.convert")


class RowCaster:
    def __init__(self, target: str, *, flattens: bool, rounds_floats: bool) -> None:
        self._target = target
        self._flattens = flattens
        self._rounds_floats = rounds_floats
        self._seen: dict[str, set[type]] = {}

    def cast_all(self, rows: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        for location, row in rows:
            try:
                cast = self._row(location, row)
            except RecursionError:
                raise EncodeError(f"{location}: it is nested too deeply.") from None
            yield location, cast

    def _row(self, location: str, row: Any) -> Any:
        if not isinstance(row, dict):
            if self._target != "jsonl":
                raise EncodeError(f"{location}: it is not a JSON object, so its values have no names.")
            return self._value(location, "", row)
        cast = {}
        for name, value in fields(row) if self._flattens else row.items():
            if name in cast:
                raise EncodeError(f"{location}: --flatten would give two values the name {name!r}.")
            cast[name] = value if type(value) in PLAIN_TYPES else self._value(location, name, value)
        return cast

    def _value(self, location: str, name: str, value: Any) -> Any:
        if self._target == "tfrecord" and type(value) is np.ndarray and (value.ndim, value.dtype) == (1, np.float32):
            return value  # It is stored as it is, which spares checking each number.
        types: set[type] = set()
        cast = plain(value, types)
        if type(cast) is list and len(cast) == 1:
            types.add(list)
        if not types <= (seen := self._seen.setdefault(name, set())):
            if RoundedFloat in types and not self._rounds_floats:
                problem = "has a number with more digits than float64 holds. Pass --round-floats to allow that."
                raise EncodeError(f"{location}: {name!r} {problem}")
            for kind, change in _CASTS[self._target].items():
                if kind in types - seen:
                    _log.warning("%r: %s, first at %s.", name, change, location)
            seen |= types
        return cast
