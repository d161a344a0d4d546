"""The rows of CSV files, with the types that `read_csv` infers.

Each file is read as text and as numbers side by side. Only the text tells a missing number from a NaN, and `7` from
`7.0`, so a column of integers with gaps stays one of integers.
"""

import argparse
import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from aiorecords.cli.convert.to_examples import BLANK
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.record_json import UntypedRow
from aiorecords.errors import ArgumentError, ParseError, SourceChangedError
from aiorecords.formats.csv.header import loose_name
from aiorecords.readers import read_csv

TYPES = {"int": int, "float": float, "str": str}
"""What --type takes."""

_DIALECT_OPTIONS = ("header", "delimiter", "encoding", "decimal", "thousands", "skip_lines", "na_values", "quoting")
_BATCH_SIZE = 256
_INTEGER = re.compile(r"[-+]?([0-9]+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("CSV input", "Options that are omitted are inferred from each file.")
    group.add_argument("--type", action="append", type=_typed_name, metavar="COLUMN=TYPE", help="int, float or str")
    header = group.add_mutually_exclusive_group()
    header.add_argument("--names", metavar="A,B,...", help="the columns of files that have no header")
    header.add_argument("--header", action="store_const", const=True, help="the first row names the columns")
    group.add_argument("--skip-lines", type=int, metavar="N", help="the lines above the header")
    group.add_argument(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", r"\t") else text,
        metavar="CHAR",
        help="one character, or 'tab'",
    )
    group.add_argument("--decimal", metavar="CHAR", help="'.' or ','")
    group.add_argument("--thousands", metavar="CHAR", help="the separator inside numbers, which is never guessed")
    group.add_argument("--na-value", dest="na_values", action="append", metavar="TEXT", help="text for a missing value")
    group.add_argument("--no-quoting", dest="quoting", action="store_const", const=False, help="quotes are plain text")
    group.add_argument("--encoding", help="of CSV or JSON Lines with no byte-order mark (default: utf-8)")


def _typed_name(text: str) -> tuple[str, type]:
    name, _, kind = text.rpartition("=")
    if not name or kind not in TYPES:
        raise argparse.ArgumentTypeError(f"expected COLUMN=int, COLUMN=float or COLUMN=str, not {text!r}")
    return name, TYPES[kind]


def reject_options(arguments: argparse.Namespace, *, allows_encoding: bool) -> None:
    """Raise if a CSV option was given for another input format, where it would do nothing."""
    flags = {"na_values": "--na-value", "quoting": "--no-quoting"}
    for name in (*_DIALECT_OPTIONS, "type", "names"):
        if getattr(arguments, name) is not None and not (allows_encoding and name == "encoding"):
            flag = flags.get(name, f"--{name.replace('_', '-')}")
            raise ArgumentError(f"{flag} is for CSV input. If these files are CSV, pass --from csv.")


def rows(inputs: Inputs, arguments: argparse.Namespace) -> Iterator[tuple[str, UntypedRow | bytes]]:
    dialect = {name: value for name in _DIALECT_OPTIONS if (value := getattr(arguments, name)) is not None}
    dialect["max_row_bytes"] = min(inputs.max_record_bytes, 256 << 20)
    declared: dict[Any, Any] = dict(arguments.type or ())
    columns = {**dict.fromkeys(declared, ""), ...: None} if declared else None
    if arguments.names is not None:
        names = [name.strip() for name in arguments.names.split(",")]
        if len(set(names)) < len(names) or not all(names) or not declared.keys() <= set(names):
            raise ArgumentError("--names must name every column once, also those in --type.")
        columns, dialect["header"] = {name: "" if name in declared else None for name in names}, False
    # File by file, or a column that the first file lacks would be left out.
    known: list[str] = []
    for info in inputs.files:
        yield from _CsvInput(inputs.only([info]), dialect, declared).rows(columns, known)


def _unify_names(names: list[str], known: list[str]) -> list[str]:
    """Replace names by those in `known` that differ only in case, spaces or underscores, and add new ones to it."""
    absent = {loose_name(name): name for name in known if name not in names}
    unified = [name if name in known else absent.pop(loose_name(name), name) for name in names]
    known.extend([name for name in unified if name not in known])
    return unified


class _CsvInput:
    def __init__(self, inputs: Inputs, dialect: dict[str, Any], declared: dict[str, type]) -> None:
        self._inputs = inputs
        self._name = inputs.files[0].name
        self._dialect = dialect
        self._declared = declared
        thousands = dialect.get("thousands", "")
        self._normalize_table = str.maketrans("\u2212", "-", thousands + "\xa0\u202f" * (thousands == " "))

    def rows(self, columns: dict[Any, Any] | None, known: list[str]) -> Iterator[tuple[str, UntypedRow]]:
        read = partial(self._inputs.read, read_csv, **self._dialect)
        first = list(read(columns=columns).take(1))
        if not first:
            return
        types = {name: self._declared.get(name, type(value)) for name, value in first[0].items()}
        names = _unify_names(list(types), known)
        # Booleans are read with both defaults: where the two differ, the value is missing.
        defaults = [{int: math.nan, float: math.nan, bool: truth, str: ""} for truth in (False, True)]
        # Selecting the other columns too makes a value in an unnamed column an error.
        rest: dict[Any, Any] = {} if self._dialect.get("header") is False else {...: None}
        specs = [dict.fromkeys(types, "") | rest] + [
            {name: default[kind] for name, kind in types.items()}
            for default in defaults[: 1 + (bool in types.values())]
        ]
        count = 0
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(read(columns=spec).batch(_BATCH_SIZE).iterator()) for spec in specs]
            for texts, *typed in self._zip_batches(streams):
                cells = [self._cells(name, kind, texts, typed, count) for name, kind in types.items()]
                for row in zip(*cells, strict=True):
                    count += 1
                    yield f"{self._name}: row {count}", (dict(zip(names, row, strict=True)), None)

    def _zip_batches(self, streams: Sequence[Iterator[Any]]) -> Iterator[tuple[Any, ...]]:
        for batches in zip_longest(*streams, fillvalue={"": ()}):
            if len({len(next(iter(batch.values()))) for batch in batches}) > 1:
                for stream in streams:
                    next(stream, None)  # A batch ends early before a bad row, whose error comes next.
                raise SourceChangedError(f"{self._name} changed while it was being read.")
            yield batches

    def _cells(self, name: str, kind: type, texts: Any, typed: list[Any], rows_before: int) -> list[Any]:
        values = typed[0][name].tolist()
        if kind is str:
            return [text or BLANK for text in values]
        if kind is bool:
            return [value if value == other else None for value, other in zip(values, typed[1][name], strict=True)]
        cells: list[Any] = []
        for text, value in zip(texts[name].tolist(), values, strict=True):
            try:
                cells.append(self._number(name, text.strip(), value))
            except ParseError as error:
                location = f"{self._name}: row {rows_before + len(cells) + 1}"
                raise ParseError(f"{location}: column {name!r}: {text[:40]!r} {error}", url=self._name) from None
        return cells

    def _number(self, name: str, text: str, value: float) -> int | float | None:
        declared = self._declared.get(name)
        if value != value and (declared is int or text.lower().lstrip("+-") != "nan"):
            return None
        if not value and re.search("[1-9]", text.lower().partition("e")[0]):
            raise ParseError("is out of range for a float.")
        if declared is float:
            return value
        if match := _INTEGER.fullmatch(text.translate(self._normalize_table)):
            if not declared and len(match[1]) > 1 and match[1][0] == "0":
                raise ParseError(f"would lose its leading zero. Pass --type {name}=str, or --type {name}=int.")
            return int(match[0])
        if declared and not (value.is_integer() and abs(value) < 1 << 53):
            raise ParseError("is not an integer.")
        return int(value) if declared else value
