"""Rows to Examples, with no value changed unless that was asked for.

The rows are read twice. The first read infers one kind for each feature, so that `1` in one row and `1.5` in
another are both floats, and a parser can read all the records with one spec.
"""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aiorecords.cli import console
from aiorecords.cli.convert.casts import FLATTEN, LocatedRows
from aiorecords.cli.formats import CSV, JSONL, InputFormat
from aiorecords.cli.record_json import UntypedRow, to_record, utf8
from aiorecords.cli.rows import BLANK, FLOAT32_MAX, shortest_float32
from aiorecords.errors import EncodeError, ParseError
from aiorecords.formats.example.encode import encode_example, encode_sequence_example

LocatedRecords = Callable[[], Iterator[tuple[str, bytes]]]

_Key = tuple[bool, str]
"""Identifies a feature: whether it is a feature list, and its name."""
# `RowCaster` leaves no arrays but flat ones of float32.
_KINDS = {bool: "int64", int: "int64", float: "float32", np.ndarray: "float32", str: "bytes", bytes: "bytes"}
_NOT_FLAT: dict[type, str] = {dict: "a list of objects", list: "a list of lists", type(None): "a list with null in it"}
_EMPTY = {kind: np.empty(0, kind) for kind in ("int64", "float32")} | {"bytes": np.empty(0, "S1")}

_log = logging.getLogger("aiorecords.convert")


def rows_to_examples(located: LocatedRows, source: InputFormat, *, rounds_floats: bool) -> tuple[int, LocatedRecords]:
    """Infer the features' kinds. Return the number of records, and a function that iterates over them."""

    def rows() -> Iterator[tuple[str, UntypedRow | bytes]]:
        for location, row in located():
            try:
                yield location, to_record(row) if source is JSONL else (row, None)
            except ParseError as error:
                raise ParseError(f"{location}: {error}") from None

    encoder, count = _RowEncoder(rounds_floats, source is CSV), 0
    with console.progress("Checking", "rows") as advance:
        for location, row in rows():
            if not isinstance(row, bytes):
                encoder.infer(location, row)
            count += 1
            advance(1)
    encoder.warn()
    return count, lambda: (
        (location, row if isinstance(row, bytes) else encoder.encode(location, row)) for location, row in rows()
    )


class _RowEncoder:
    def __init__(self, rounds_floats: bool, is_csv: bool) -> None:
        self._rounds_floats = rounds_floats
        self._is_csv = is_csv
        self._kinds: dict[_Key, str] = {}
        self._first_seen: dict[_Key, dict[type, str]] = {}

    def infer(self, location: str, row: UntypedRow) -> None:
        features, lists = row
        for name, value in features.items():
            self._observe((False, name), value, location)
        for name, steps in (lists or {}).items():
            for step in steps:
                self._observe((True, name), [None] if step is None else step, location)

    def _observe(self, key: _Key, value: Any, location: str) -> None:
        seen_at = self._first_seen.setdefault(key, {})
        if value is None or value is BLANK:
            seen_at.setdefault(type(value), location)
            return
        for kind in set(map(type, value)) if type(value) is list else (type(value),):
            if kind not in _KINDS:
                found, advice = ("an object", FLATTEN) if type(value) is dict else (_NOT_FLAT[kind], "")
                rule = f"A feature is a value or a flat list of values. {advice}JSON Lines holds any value."
                raise ParseError(f"{location}: {key[1]!r} is {found}. {rule}")
            if kind not in seen_at:
                self._add_kind(key, kind, location)
                seen_at[kind] = location

    def _add_kind(self, key: _Key, kind: type, location: str) -> None:
        new = _KINDS[kind]
        old = self._kinds.setdefault(key, new)
        if old == new:
            return
        if "bytes" in (old, new):
            earlier = next(at for seen, at in self._first_seen[key].items() if seen in _KINDS)
            here, there = ("text", "a number") if new == "bytes" else ("a number", "text")
            advice = f"Pass --type {key[1]}=str, or =float." if self._is_csv else "A feature needs one kind."
            raise ParseError(f"{location}: {key[1]!r} is {here} here, but {there} at {earlier}. {advice}")
        self._kinds[key] = "float32"

    def warn(self) -> None:
        for (_, name), seen_at in self._first_seen.items():
            if bool in seen_at:
                _log.warning("%r: true and false are stored as 1 and 0, first at %s.", name, seen_at[bool])
            if type(None) in seen_at:
                _log.warning("%r is left out of records where it has no value, first at %s.", name, seen_at[type(None)])

    def encode(self, location: str, row: UntypedRow) -> bytes:
        features, lists = row
        try:
            context = {
                name: self._convert((False, name), value)
                for name, value in features.items()
                if value is not None and (value is not BLANK or self._kinds.get((False, name), "bytes") == "bytes")
            }
            if lists is None:
                return encode_example(context)
            stored = {name: [self._convert((True, name), step) for step in steps] for name, steps in lists.items()}
            return encode_sequence_example(context, stored)
        except (EncodeError, ParseError) as error:
            raise EncodeError(f"{location}: {error}") from None

    def _convert(self, key: _Key, value: Any) -> Any:
        if value is BLANK:
            return b""
        if type(value) is np.ndarray:
            return value
        kind, items = self._kinds.get(key), value if type(value) is list else [value]
        if not items:
            return _EMPTY[kind] if kind else items
        if kind == "float32":
            return [self._float(key[1], item) for item in items]
        return [utf8(item) if type(item) is str else item for item in items] if kind == "bytes" else items

    def _float(self, name: str, number: int | float) -> float:
        if type(number) is float and not math.isfinite(number):
            return number
        if abs(number) > FLOAT32_MAX:
            problem, advice = "is out of range for float32", ""
        # Any six digits survive float32, and this test is much cheaper than the next.
        elif self._rounds_floats or (1e-30 < abs(number) < 1e6 and float(f"{number:.6g}") == number):
            return float(number)
        else:
            # A float may be either the stored value or its shortest decimal form. An integer must be both.
            stored, printed = float(np.float32(number)), shortest_float32(number)
            if number in (stored, printed) and (type(number) is float or stored == printed):
                return float(number)
            problem = f"would become {stored if printed == number else printed!r} as float32"
            advice = " Pass --round-floats to allow that."
        if self._is_csv:
            advice += f" --type {name}=str keeps it as text."
        raise EncodeError(f"{name!r}: {str(number)[:40]} {problem}.{advice}")
