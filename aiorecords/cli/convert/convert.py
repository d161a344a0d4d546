"""Reshard, recompress, or convert between TFRecord, CSV and JSON Lines.

Formats and the output's compression follow the names (.csv, .tsv, .jsonl, .gz, .zst); any other name is TFRecord. A
value that the output cannot hold is an error that says where it is, and then nothing is written.

  aiorecords convert 'raw/*.tfrecord' s3://bucket/train --shard-bytes 100MB --compression zstd
  aiorecords convert sales.csv sales.tfrecord --type zip=str
  aiorecords convert 'data/train-*' train.jsonl.gz
"""

import argparse
import contextlib
import re
from functools import partial

from aiorecords.cli import console, options
from aiorecords.cli.convert import from_csv, from_json, to_text, to_tfrecord
from aiorecords.cli.convert.to_examples import LocatedRecords, rows_to_examples
from aiorecords.cli.count import counts
from aiorecords.cli.decoding import located_records
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.outputs import check_output
from aiorecords.errors import ArgumentError
from aiorecords.formats.compression.streams import COMPRESSIONS
from aiorecords.ops.writing.sinks import FileSink, OutputOptions, ShardSink, Sink
from aiorecords.storage.names.paths import check_path, redact

FORMATS = ("tfrecord", "csv", "jsonl")
MAX_SHARDS = 99_999

_SUFFIX_FORMAT = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
_SUFFIX_COMPRESSION = {"gz": "gzip", "gzip": "gzip", "zlib": "zlib", "zst": "zstd", "zstd": "zstd"}
_OTHER_SUFFIXES = ("txt", "parquet", "arrow", "avro", "xls", "xlsx", "npy", "npz", "h5", "zip", "tar", "bz2", "xz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, compression_flag="--input-compression")
    parser.add_argument("output", metavar="OUTPUT", help="a file, or the start of the shards' names")
    parser.add_argument("--from", dest="source", choices=FORMATS, help="the input's format (default: by name)")
    parser.add_argument("--to", dest="target", choices=FORMATS, help="the output's format (default: by name)")
    parser.add_argument("--round-floats", action="store_true", help="round numbers that have more digits than float32")
    writing = parser.add_argument_group("writing")
    writing.add_argument("--compression", type=str.lower, choices=COMPRESSIONS[1:], help="(default: by name)")
    sharding = writing.add_mutually_exclusive_group()
    sharding.add_argument("--shards", type=options.positive, metavar="N", help="N shards with equally many records")
    sharding.add_argument(
        "--shard-bytes", type=options.size, metavar="SIZE", help="shards of up to SIZE before compression, as in 100MB"
    )
    writing.add_argument("--index", action="store_true", help="write an index beside each file")
    writing.add_argument("--overwrite", action="store_true", help="replace existing files, but never an input")
    from_csv.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output == "-" or "-" in arguments.paths:
        raise ArgumentError("convert works on files, not on standard input or output. `aiorecords head --json` prints.")
    url = check_path(arguments.output)
    suffix, named_compression = _parse_suffixes(redact(url))
    target = arguments.target or _format_of(redact(url), "--to")
    output = OutputOptions(arguments.compression or named_compression, arguments.index)
    is_sharded = bool(arguments.shards or arguments.shard_bytes)
    _check_output_options(arguments, url, target, output, is_sharded)
    inputs = Inputs.of(arguments)
    source = arguments.source or _common_format(inputs)
    check_output(url, inputs, is_prefix=is_sharded, with_index=output.index, overwrite=arguments.overwrite)

    total = None
    records: LocatedRecords
    if source != "csv":
        from_csv.reject_options(arguments, allows_encoding=source == "jsonl")
    if source == "tfrecord":
        records = partial(located_records, inputs)
    else:
        rows = partial((from_csv if source == "csv" else from_json).rows, inputs, arguments)
        total, records = rows_to_examples(rows, rounds_floats=arguments.round_floats, is_csv=source == "csv")

    if target != "tfrecord":
        lines = to_text.json_lines(records) if target == "jsonl" else to_text.csv_lines(records, suffix == "tsv")
        count, urls = to_text.write(lines, url, output.compression, inputs.storage_options), [url]
    else:
        sink: Sink = FileSink(url, output)
        if arguments.shard_bytes:
            sink = ShardSink(url, arguments.shard_bytes, output)
        elif arguments.shards:
            total = sum(count for _, count in counts(inputs)) if total is None else total
            sink = to_tfrecord.EvenShardSink(url, arguments.shards, total, output)
        payloads = inputs.records().iterator() if source == "tfrecord" else (record for _, record in records())
        with contextlib.closing(payloads):
            count, urls = to_tfrecord.write(payloads, sink, inputs.storage_options)
    destination = f"{redact(url)}-*-of-{len(urls):05}" if is_sharded else redact(url)
    console.show(f"Wrote {console.plural(count, 'record')} to {destination}")
    return 0


def _check_output_options(
    arguments: argparse.Namespace, url: str, target: str, output: OutputOptions, is_sharded: bool
) -> None:
    if url.endswith("/") or "/" not in url.split("://", 1)[-1]:
        raise ArgumentError(f"The output must end in a file's name, as in {redact(url).rstrip('/')}/train.")
    if re.search(r"\*|@\d+\Z", url.rpartition("/")[2]):
        raise ArgumentError("The last argument is the output, and cannot be a pattern. For shards, pass --shards N.")
    if target != "tfrecord" and (is_sharded or output.index):
        raise ArgumentError("--shards, --shard-bytes and --index are for TFRecord output.")
    if output.index and output.compression != "none":
        raise ArgumentError("--index needs uncompressed output: a compressed file cannot be read from the middle.")
    if (arguments.shards or 0) > MAX_SHARDS:
        raise ArgumentError(f"--shards must be at most {MAX_SHARDS}.")


def _parse_suffixes(name: str) -> tuple[str, str]:
    """The format's suffix and the compression, as in `("csv", "gzip")` for `a.csv.gz`."""
    name = re.sub(r"\?<\w+>\Z", "", name).rpartition("/")[2].lower()
    suffixes = re.sub(r"-\d+-of-\d+", "", name).split(".")[1:]
    compression = _SUFFIX_COMPRESSION[suffixes.pop()] if suffixes and suffixes[-1] in _SUFFIX_COMPRESSION else "none"
    return suffixes[-1] if suffixes else "", compression


def _format_of(name: str, flag: str) -> str:
    suffix, _ = _parse_suffixes(name)
    if suffix in _OTHER_SUFFIXES:
        raise ArgumentError(
            f"{name}: .{suffix} is not TFRecord, CSV or JSON Lines. If this file is, say so with {flag}."
        )
    return _SUFFIX_FORMAT.get(suffix, "tfrecord")


def _common_format(inputs: Inputs) -> str:
    names = {_format_of(info.name, "--from"): info.name for info in inputs.files}
    if len(names) > 1:
        found = " and ".join(f"{name} is {kind}" for kind, name in names.items())
        raise ArgumentError(
            f"The inputs must have one format, but by their names {found}. If that is wrong, pass --from."
        )
    return next(iter(names))
