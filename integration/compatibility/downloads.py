"""Copies of remote files in a `cache_dir`. The test serves the data at the URL in ../data-url.txt."""

from pathlib import Path

import fsspec

import aiorecords as ar

from .data import plain


def url(pattern):
    return f"{Path('../data-url.txt').read_text()}/{pattern}"


READERS = {
    "tfrecord": lambda **options: ar.read_tfrecord(url("none-{0..2}.tfrecord"), **options),
    "gzip": lambda **options: ar.read_text(url("lines-{0..2}.txt.gz"), **options),
    "csv": lambda **options: ar.read_csv(url("rows-{0..2}.csv"), **options),
    "whole files": lambda **options: ar.read_files(url("fixed-{0..2}.bin"), **options),
    "byte range": lambda **options: ar.read_text(url("lines-2.txt"), **options).partition(1, 2),
    "global shuffle": lambda **options: ar.read_tfrecord(
        url("indexed-{0..2}.tfrecord"), global_shuffle=True, seed=1, **options
    ),
}
CASES = [*(f"{reader}, {mode}" for reader in READERS for mode in ("online", "offline")), "listing, offline"]


def run(name, offline):
    reader, options = name.partition(",")[0], {"cache_dir": Path("downloads", name), "offline": offline}
    dataset = ar.read_text("memory://lines/*", **options) if reader == "listing" else READERS[reader](**options)
    with dataset.iterator() as iterator:
        return list(map(plain, iterator)), iterator.stats().cache_miss_bytes


def store(name):
    # HTTP cannot list. This store can, and it is empty in the process that loads.
    fsspec.filesystem("memory").pipe({"/lines/a": b"1\n2\n", "/lines/b": b"3\n"})
    elements, missed_bytes = run(name, offline=False)
    assert missed_bytes
    return None, (elements, 0)


def load(name, _):
    return run(name, offline=name.endswith("offline"))
