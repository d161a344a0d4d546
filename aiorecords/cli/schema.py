"""Show each feature's kind, length and presence, and a spec to paste.

The sample is interleaved from the starts of up to 16 files at a time.

  aiorecords schema 'data/train-*' --all
"""

import argparse

from aiorecords.cli import console, options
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
    sample = Inputs.of(arguments).records(cycle_length=16, shuffle_files=True, seed=0)
    if not arguments.all:
        sample = sample.take(arguments.records)
    schema, count = Schema(), 0
    with console.progress("Reading", "records") as advance, sample.batch(_BATCH_SIZE).iterator() as batches:
        for batch in batches:
            schema.add(Records.of([record for record in batch if not isinstance(decode_record(record), bytes)]))
            count += len(batch)
            advance(len(batch))
    is_complete = arguments.all or count < arguments.records
    console.show(
        f"{console.plural(count, 'record')}{'' if is_complete else ', as a sample. --all looks at every record'}."
    )
    if others := count - schema.record_count:
        console.show(f"Neither an Example nor a SequenceExample: {others:,} of them. `aiorecords head` shows records.")
    _show_table("feature", "length", schema.features, schema.record_count)
    _show_table("feature list", "step length", schema.feature_lists, schema.record_count)
    if schema.features or schema.feature_lists:
        _show_specs(schema)
    return 0


def _show_table(title: str, length_title: str, summaries: dict[str, FeatureSummary], total: int) -> None:
    rows = [[title, "kind", length_title, "present in"]]
    for name, summary in sorted(summaries.items()):
        shortest, longest = summary.min_length or 0, summary.max_length
        presence = "all" if summary.record_count == total else f"{summary.record_count:,} of {total:,}"
        kinds = " or ".join(sorted(summary.dtypes)) or "none"
        rows.append([name, kinds, str(longest) if shortest == longest else f"{shortest} to {longest}", presence])
    if summaries:
        console.show()
        console.show_table(rows)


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
