"""Show the first records.

Examples and SequenceExamples are shown by feature, any other record as bytes, and rows by field. Long values are
truncated, except with --json, whose lines `aiorecords convert` turns back into records.

  aiorecords head 's3://bucket/train-*' -n 3
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from aiorecords.cli import console, options, record_json, rows
from aiorecords.cli.decoding import DecodedRecord, FeatureValues, decode_record
from aiorecords.cli.formats import JSONL
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.scanning import elements

SHOWN_VALUES = 8
SHOWN_STEPS = 4
SHOWN_CHARACTERS = 60
SHOWN_LINE_CHARACTERS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument("-n", "--records", type=_count, default=10, metavar="N", help="how many (default: 10)")
    parser.add_argument("--json", action="store_true", help="one JSON object a line, with every value in full")


def _count(text: str) -> int:
    return 0 if text == "0" else options.positive(text)


def run(arguments: argparse.Namespace) -> int:
    ascii_only = (sys.stdout.encoding or "utf-8").lower() != "utf-8"
    inputs = Inputs.of(arguments)
    shown = _record_lines if inputs.format.has_records else partial(_row_lines, is_from_json=inputs.format is JSONL)
    with contextlib.closing(elements(inputs, wanted=arguments.records)) as located:
        for location, element in islice(located, arguments.records):
            for line in shown(location, element, arguments.json, ascii_only):
                console.show(line)
    return 0


def _record_lines(location: str, record: bytes, as_json: bool, ascii_only: bool) -> list[str]:
    decoded = decode_record(record)
    if as_json:
        return [record_json.to_line(decoded, ascii_only=ascii_only)]
    title = f"{location}: {_kind(decoded)}, {console.plural(len(record), 'byte')}"
    return [title, *(f"  {line}" for line in _lines(decoded))]


def _row_lines(location: str, row: Any, as_json: bool, ascii_only: bool, *, is_from_json: bool) -> list[str]:
    if as_json:
        return [record_json.row_to_line(rows.plain(row, set()), is_from_json=is_from_json, ascii_only=ascii_only)]
    lines = [location]
    for name, value in rows.fields(row):
        kind = " or ".join(sorted(rows.type_names(value)))
        if shape := rows.shape_of(value):
            kind += f" ({' x '.join(map(str, shape))})"
        text = "" if value is None else _value_text(value, SHOWN_LINE_CHARACTERS)
        lines.append(f"  {name}{': ' * bool(name)}{kind} {text}".rstrip())
    return lines


def _value_text(value: Any, room: int) -> str:
    """Lists and dicts end early, once they have taken about `room` characters."""
    if isinstance(value, str | bytes):
        return _bytes_text(value)
    if not isinstance(value, dict) and not rows.shape_of(value):
        return "null" if value is None else str(rows.plain(value, set()))
    parts: list[str] = []
    for item in value:
        if len(parts) == SHOWN_VALUES or (left := room - sum(map(len, parts))) <= 0:
            parts.append("...")
            break
        is_key = isinstance(value, dict)
        parts.append(f"{_bytes_text(item)}: {_value_text(value[item], left)}" if is_key else _value_text(item, left))
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(parts)


def _kind(decoded: DecodedRecord | bytes) -> str:
    if isinstance(decoded, bytes):
        return "not an Example"
    return "Example" if decoded.feature_lists is None else "SequenceExample"


def _lines(decoded: DecodedRecord | bytes) -> Iterator[str]:
    if isinstance(decoded, bytes):
        yield _bytes_text(decoded)
        return
    for name, values in decoded.features.items():
        yield f"{name}: {_values_text(values)}"
    for name, steps in (decoded.feature_lists or {}).items():
        yield f"{name}: {console.plural(len(steps), 'step')}"
        yield from (f"  {_values_text(step)}" for step in steps[:SHOWN_STEPS])
        if len(steps) > SHOWN_STEPS:
            yield "  ..."


def _values_text(values: FeatureValues) -> str:
    dtype, items = values
    if dtype is None:
        return "no values"
    render = _bytes_text if dtype == "bytes" else rows.shortest_float32 if dtype == "float32" else int
    shown = [str(render(item)) for item in items[:SHOWN_VALUES]] + ["..."] * (len(items) > SHOWN_VALUES)
    return f"{dtype}[{len(items)}] {', '.join(shown)}".rstrip()


def _bytes_text(data: bytes | str) -> str:
    try:
        text = data if isinstance(data, str) else data.decode()
        shown, is_truncated = repr(text[:SHOWN_CHARACTERS]), len(text) > SHOWN_CHARACTERS
    except UnicodeDecodeError:
        shown, is_truncated = repr(data[: SHOWN_CHARACTERS // 3]), len(data) > SHOWN_CHARACTERS // 3
    unit = "characters" if isinstance(data, str) else "bytes"
    return f"{shown}... ({len(data):,} {unit})" if is_truncated else shown
