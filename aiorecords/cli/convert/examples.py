"""Rows of text files to Examples, with no value changed unless that was asked for.

It takes two passes. The first finds one kind for each feature, so that `1` in one row and `1.5` in another are both
floats, and a parser can read all the records with one spec.
"""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aiorecords.cli import console
from aiorecords.cli.json_form import Loose, shortest, utf8
from aiorecords.errors import EncodeError, ParseError
from aiorecords.formats.example.encode import encode_example, encode_sequence_example

BLANK = object()
"""An empty CSV field: empty text in a column of text, and a missing value in any other."""

Rows = Callable[[], Iterator[tuple[str, Loose | bytes]]]
PlacedRecords = Callable[[], Iterator[tuple[str, bytes]]]

_Key = tuple[bool, str]
"""Whether it is a feature list, and its name."""
_KINDS = {bool: "int64", int: "int64", float: "float32", str: "bytes", bytes: "bytes"}
_NOT_FLAT: dict[type, str] = {dict: "an object", list: "a list of lists", type(None): "a list with null in it"}
_EMPTY = {kind: np.empty(0, kind) for kind in ("int64", "float32")} | {"bytes": np.empty(0, "S1")}
_FLOAT32_MAX = 3.4028235e38

_log = logging.getLogger("aiorecords.convert")


def examples_of(rows: Rows, *, rounds_floats: bool, is_csv: bool) -> tuple[int, PlacedRecords]:
    """The number of records, and a function that makes them."""
    encoder, count = _Encoder(rounds_floats, is_csv), 0
    with console.progress("Checking", "rows") as advance:
        for where, row in rows():
            if not isinstance(row, bytes):
                encoder.survey(where, row)
            count += 1
            advance(1)
    encoder.warn()
    return count, lambda: (
        (where, row if isinstance(row, bytes) else encoder.encode(where, row)) for where, row in rows()
    )


class _Encoder:
    def __init__(self, rounds_floats: bool, is_csv: bool) -> None:
        self._rounds_floats = rounds_floats
        self._is_csv = is_csv
        self._kinds: dict[_Key, str] = {}
        self._first_places: dict[_Key, dict[type, str]] = {}

    def survey(self, where: str, row: Loose) -> None:
        features, lists = row
        for name, value in features.items():
            self._see((False, name), value, where)
        for name, steps in (lists or {}).items():
            for step in steps:
                self._see((True, name), [None] if step is None else step, where)

    def _see(self, key: _Key, value: Any, where: str) -> None:
        places = self._first_places.setdefault(key, {})
        if value is None or value is BLANK:
            places.setdefault(type(value), where)
            return
        for kind in set(map(type, value)) if type(value) is list else (type(value),):
            if kind not in _KINDS:
                found = _NOT_FLAT[kind]
                raise ParseError(f"{where}: {key[1]!r} is {found}. A feature is a value or a flat list of values.")
            if kind not in places:
                self._add_kind(key, kind, where)
                places[kind] = where

    def _add_kind(self, key: _Key, kind: type, where: str) -> None:
        new = _KINDS[kind]
        old = self._kinds.setdefault(key, new)
        if old == new:
            return
        if "bytes" in (old, new):
            earlier = next(place for seen, place in self._first_places[key].items() if seen in _KINDS)
            here, there = ("text", "a number") if new == "bytes" else ("a number", "text")
            advice = f"Pass --type {key[1]}=str, or =float." if self._is_csv else "A feature needs one kind."
            raise ParseError(f"{where}: {key[1]!r} is {here} here, but {there} at {earlier}. {advice}")
        self._kinds[key] = "float32"

    def warn(self) -> None:
        for (_, name), places in self._first_places.items():
            if bool in places:
                _log.warning("%r: true and false are stored as 1 and 0, first at %s.", name, places[bool])
            if type(None) in places:
                _log.warning("%r is left out of records where it has no value, first at %s.", name, places[type(None)])

    def encode(self, where: str, row: Loose) -> bytes:
        features, lists = row
        try:
            context = {
                name: self._stored((False, name), value)
                for name, value in features.items()
                if value is not None and (value is not BLANK or self._kinds.get((False, name), "bytes") == "bytes")
            }
            if lists is None:
                return encode_example(context)
            stored = {name: [self._stored((True, name), step) for step in steps] for name, steps in lists.items()}
            return encode_sequence_example(context, stored)
        except (EncodeError, ParseError) as error:
            raise EncodeError(f"{where}: {error}") from None

    def _stored(self, key: _Key, value: Any) -> Any:
        if value is BLANK:
            return b""
        kind, items = self._kinds.get(key), value if type(value) is list else [value]
        if not items:
            return _EMPTY[kind] if kind else items
        if kind == "float32":
            return [self._float(key[1], item) for item in items]
        return [utf8(item) if type(item) is str else item for item in items] if kind == "bytes" else items

    def _float(self, name: str, number: int | float) -> float:
        if type(number) is float and not math.isfinite(number):
            return number
        if abs(number) > _FLOAT32_MAX:
            problem, advice = "is out of range for float32", ""
        # Any six digits survive float32, and this test is much cheaper than the next.
        elif self._rounds_floats or (1e-30 < abs(number) < 1e6 and float(f"{number:.6g}") == number):
            return float(number)
        else:
            # A float may be either the stored value or its shortest spelling. An integer must be both.
            stored, spelling = float(np.float32(number)), shortest(number)
            if number in (stored, spelling) and (type(number) is float or stored == spelling):
                return float(number)
            problem = f"would become {stored if spelling == number else spelling!r} as float32"
            advice = " Pass --round-floats to allow that."
        if self._is_csv:
            advice += f" --type {name}=str keeps it as text."
        raise EncodeError(f"{name!r}: {str(number)[:40]} {problem}.{advice}")
