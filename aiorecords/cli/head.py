"""Show the first records.

Examples and SequenceExamples are shown by feature, and any other record as bytes. Long values are truncated, except
with --json, whose lines `aiorecords convert` turns back into records.

  aiorecords head 's3://bucket/train-*' -n 3
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from itertools import islice

from aiorecords.cli import console, options, record_json
from aiorecords.cli.decoding import DecodedRecord, FeatureValues, decode_record, located_records
from aiorecords.cli.inputs import Inputs

SHOWN_VALUES = 8
SHOWN_STEPS = 4
SHOWN_CHARACTERS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    parser.add_argument("-n", "--records", type=_count, default=10, metavar="N", help="how many (default: 10)")
    parser.add_argument("--json", action="store_true", help="one JSON object a line, with every value in full")


def _count(text: str) -> int:
    return 0 if text == "0" else options.positive(text)


def run(arguments: argparse.Namespace) -> int:
    ascii_only = (sys.stdout.encoding or "utf-8").lower() != "utf-8"
    with contextlib.closing(located_records(Inputs.of(arguments))) as records:
        for location, record in islice(records, arguments.records):
            decoded = decode_record(record)
            if arguments.json:
                console.show(record_json.to_line(decoded, ascii_only=ascii_only))
                continue
            console.show(f"{location}: {_kind(decoded)}, {console.plural(len(record), 'byte')}")
            for line in _lines(decoded):
                console.show(f"  {line}")
    return 0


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
    render = _bytes_text if dtype == "bytes" else record_json.shortest_float32 if dtype == "float32" else int
    shown = [str(render(item)) for item in items[:SHOWN_VALUES]] + ["..."] * (len(items) > SHOWN_VALUES)
    return f"{dtype}[{len(items)}] {', '.join(shown)}".rstrip()


def _bytes_text(data: bytes) -> str:
    try:
        text = data.decode()
        shown, is_truncated = repr(text[:SHOWN_CHARACTERS]), len(text) > SHOWN_CHARACTERS
    except UnicodeDecodeError:
        shown, is_truncated = repr(data[: SHOWN_CHARACTERS // 3]), len(data) > SHOWN_CHARACTERS // 3
    return f"{shown}... ({len(data):,} bytes)" if is_truncated else shown
