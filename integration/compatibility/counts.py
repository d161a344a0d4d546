"""The record counts that an even partition remembers. Counting again would write a new file or replace one."""

from pathlib import Path

import aiorecords as ar

from .checkpoints import fixed
from .data import plain, records

CASES = {
    "tfrecord": records,
    "tfrecord in a cache_dir": lambda: records("gzip", compression="gzip", cache_dir="cache-dir"),
    "text": lambda: ar.read_text("data/utf16-*.txt", skip_lines=1),
    "csv": lambda: ar.read_csv("data/german-*", {"id": int}, delimiter=";"),
    "fixed": fixed,
}


def count_files():
    return {(str(path), path.stat().st_mtime_ns) for path in Path().glob("**/counts/*")}


def load(name, _):
    before = count_files()
    return plain(CASES[name]().partition(1, 3, even=True)), len(count_files() - before)


def store(name):
    elements, written = load(name, None)
    assert written
    return None, (elements, 0)
