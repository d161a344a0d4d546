"""Show each field's kind, length and presence, and for Examples a spec to paste.

The sample is interleaved from the starts of up to 16 files at a time.

  aiorecords schema 'data/train-*' --all
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from aiorecords.cli import console, options, rows
from aiorecords.cli.decoding import decode_record
from aiorecords.cli.inputs import Inputs
from aiorecords.formats.example.features import FeatureSpec
from aiorecords.formats.example.schema import FeatureSummary, Schema
from aiorecords.formats.records import Records

_BATCH_SIZE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser)
    sample_size = parser.add_mutually_exclusive_group()
    sample_size.add_argument(
        "-n", "--records", type=options.positive, default=1000, metavar="N", help="the sample's size (default: 1000)"
    )
    sample_size.add_argument("--all", action="store_true", help="look at every record")


def run(arguments: argparse.Namespace) -> int:
    inputs, limit = Inputs.of(arguments), None if arguments.all else arguments.records
    sample = inputs.read(cycle_length=16, shuffle_files=True, seed=0)
    show = _show_examples if inputs.format.has_records else _show_rows
    with (sample.take(limit) if limit else sample).iterator() as elements:
        show(_counted(elements, limit))
    return 0


def _counted(elements: Iterable[Any], limit: int | None) -> Iterator[Any]:
    """Shows their number after the last."""
    count = 0
    with console.progress("Reading", "records") as advance:
        for element in elements:
            yield element
            count += 1
            advance(1)
    console.show(f"{console.plural(count, 'record')}{', as a sample. --all looks at every record' * (count == limit)}.")


@dataclass
class _FieldSummary:
    count: int = 0
    types: set[str] = field(default_factory=set)
    lengths: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The least and the most, by axis."""

    def add(self, value: Any) -> None:
        self.count += 1
        self.types |= rows.type_names(value)
        for axis, length in enumerate(rows.shape_of(value)):
            least, most = self.lengths.get(axis, (length, length))
            self.lengths[axis] = min(least, length), max(most, length)


def _show_rows(elements: Iterator[Any]) -> None:
    summaries: dict[str, _FieldSummary] = {}
    total = 0
    for row in elements:
        total += 1
        for name, value in dict(rows.fields(row)).items():
            (summaries.get(name) or summaries.setdefault(name, _FieldSummary())).add(value)
    table = [["field", "type", "length", "present in"]]
    for name, summary in summaries.items():
        length = " x ".join(_range_text(*bounds) for bounds in summary.lengths.values())
        table.append([name, " or ".join(sorted(rows.merged(summary.types))), length, _presence(summary.count, total)])
    if summaries:
        console.show()
        console.show_table(table)


def _range_text(least: int, most: int) -> str:
    return str(most) if least == most else f"{least} to {most}"


def _presence(count: int, total: int) -> str:
    return "all" if count == total else f"{count:,} of {total:,}"


def _show_examples(records: Iterator[bytes]) -> None:
    schema, count = Schema(), 0
    while batch := list(islice(records, _BATCH_SIZE)):
        schema.add(Records.of([record for record in batch if not isinstance(decode_record(record), bytes)]))
        count += len(batch)
    if others := count - schema.record_count:
        console.show(f"Neither an Example nor a SequenceExample: {others:,} of them. `aiorecords head` shows records.")
    _show_table("feature", "length", schema.features, schema.record_count)
    _show_table("feature list", "step length", schema.feature_lists, schema.record_count)
    if schema.features or schema.feature_lists:
        _show_specs(schema)


def _show_table(title: str, length_title: str, summaries: dict[str, FeatureSummary], total: int) -> None:
    table = [[title, "kind", length_title, "present in"]]
    for name, summary in sorted(summaries.items()):
        kinds = " or ".join(sorted(summary.dtypes)) or "none"
        length = _range_text(summary.min_length or 0, summary.max_length)
        table.append([name, kinds, length, _presence(summary.record_count, total)])
    if summaries:
        console.show()
        console.show_table(table)


def _show_specs(schema: Schema) -> None:
    for summaries in (schema.features, schema.feature_lists):
        for name in [name for name, summary in summaries.items() if len(summary.dtypes) > 1]:
            console.show_error(f"warning: the spec leaves out {name!r}, since no spec fits more than one kind.")
            del summaries[name]
    console.show()
    _show_spec("context" if schema.feature_lists else "features", schema.feature_specs())
    if schema.feature_lists:
        _show_spec("sequence", schema.list_specs())


def _show_spec(variable: str, specs: dict[str, FeatureSpec]) -> None:
    console.show(f"{variable} = {{")
    for name, spec in specs.items():
        console.show(f"    {name!r}: {spec!r},")
    console.show("}")
