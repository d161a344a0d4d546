"""Shards in each compression, and indexes from the writer and from the command line."""

import subprocess
import sys
import tempfile
from pathlib import Path

import aiorecords as ar

from .data import example, plain

CASES = {
    **{compression: {"compression": compression} for compression in ("none", "gzip", "zlib", "zstd")},
    "index from the writer": {"index": True},
    "index from the command": {},
}


def store(name):
    folder = tempfile.mkdtemp(dir=".")
    records = [b"", *(ar.encode_example(example(number)) for number in range(50))]
    urls = ar.write_tfrecords(records, f"{folder}/train", 1_500_000, **CASES[name])
    if name == "index from the command":
        subprocess.run([sys.executable, "-m", "aiorecords", "index", *urls], check=True, capture_output=True)
    expected = {"in order": plain(records)}
    if "index" in name:
        expected |= {"len": len(records), "backwards": plain(records[::-1])}
    return str(Path(folder, f"train@{len(urls)}")), expected


def load(name, paths):
    found = {"in order": plain(list(ar.read_tfrecord(paths)))}
    if "index" in name:
        with ar.TFRecordSource(paths) as source:
            found |= {"len": len(ar.read_tfrecord(paths)), "backwards": plain(source[::-1])}
    return found
