"""Reshard, recompress, or convert between TFRecord, CSV and JSON Lines.

Formats and the output's compression follow the names (.csv, .tsv, .jsonl, .gz, .zst); any other name is TFRecord. A
value that the output cannot hold is an error that says where it is, and then nothing is written.

  aiorecords convert 'raw/*.tfrecord' s3://bucket/train --shard-bytes 100MB --compression zstd
  aiorecords convert sales.csv sales.tfrecord --type zip=str
  aiorecords convert 'data/train-*' train.jsonl.gz
"""

from aiorecords.cli.convert.command import add_arguments, run

__all__ = ["add_arguments", "run"]
