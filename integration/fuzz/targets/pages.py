"""Span files of the shard cache, damaged and then read by the native code that sections use.

A read gives the stored bytes, or fails. It fails just where the slower path finds a page missing or corrupt.
"""

import random
import tempfile
from itertools import product
from pathlib import Path
from unittest import mock

from aiorecords._native import core
from aiorecords.storage.cache import folder
from aiorecords.storage.cache.spans import PAGE_BYTES, page_count
from aiorecords.storage.source import FileInfo
from integration.fuzz.harness import SEPARATOR, controls, pick
from tests.support.tfrecords import flipped, overwritten

SPAN_PAGES = (1, 2, 18)
"""The last is more than the native code reads at once."""
NEAR = (0, 1, -1, 77, PAGE_BYTES // 2)
CONTENT = memoryview(random.Random(0).randbytes(3 * max(SPAN_PAGES) * PAGE_BYTES))
STEP_BYTES, MAX_STEPS = 4, 8


def seeds():
    reads = bytes([0, 0, 60, 0, 0, 1, 0, 1, 1, 2, 1, 3, 2, 0, 17, 0, 60, 0, 1, 0])
    for shape, kind in product(range(len(SPAN_PAGES)), range(6)):
        yield bytes([shape, 40 + kind, kind, 255 if kind else 1, kind, 1, 0, 200]) + SEPARATOR + reads


def check(data):
    shape, pages, near, hole, body = controls(data, 4)
    damage, _, reads = body.partition(SEPARATOR)
    span_pages = pick(SPAN_PAGES, shape)
    content = CONTENT[: _offset(1 + pages % (3 * span_pages), near)]
    info = FileInfo("s3://bucket/file", "s3://bucket/file", len(content), "v")
    with tempfile.TemporaryDirectory() as path, mock.patch.object(folder, "SPAN_BYTES", span_pages * PAGE_BYTES):
        shards = folder.ShardFolder(path, None)
        for start, stop in ((0, hole * PAGE_BYTES), ((hole + 1) * PAGE_BYTES, len(content))):
            assert not content[start:stop] or shards.store(info, "", start, content[start:stop])
        for step in _steps(damage):
            _damage(sorted(Path(path).rglob("*.span")), *step)
        whole = folder.PageRange(0, memoryview(core.Block(len(content))))
        shards.load(info, whole)
        for first, near_first, count, near_count in _steps(reads):
            start, buffer = _offset(first % 64, near_first), memoryview(core.Block(_offset(count % 64, near_count)))
            expected = content[start : start + len(buffer)]
            has_gap = bool(expected) and whole.missing[start // PAGE_BYTES : page_count(start + len(expected))].any()
            assert _read(shards, info, buffer, start) == (None if has_gap else bytes(expected))


def _offset(page, near):
    return max(0, page * PAGE_BYTES + pick(NEAR, near))


def _steps(data):
    starts = range(0, min(len(data), STEP_BYTES * MAX_STEPS), STEP_BYTES)
    return [controls(data[start:], STEP_BYTES)[:-1] for start in starts]


def _damage(paths, kind, which, page, within):
    if not paths or not (stored := (path := pick(paths, which)).read_bytes()):
        return
    at = (page * PAGE_BYTES + within) % len(stored)  # The header and the checksums are within reach of page 0.
    changes = [
        lambda: stored,
        lambda: flipped(stored, at, 1 << which % 8),
        lambda: stored[:at],
        lambda: overwritten(stored, at, bytes(4)),
        lambda: stored[: -2 * PAGE_BYTES] + stored[-PAGE_BYTES:] + stored[-2 * PAGE_BYTES : -PAGE_BYTES],
        pick(paths, page).read_bytes,
    ]
    path.write_bytes(pick(changes, kind)())


def _read(shards, info, buffer, start):
    with shards.open_pages(info, start, start + len(buffer)) as pages:
        try:
            return bytes(buffer[: core.read_pages(pages, buffer, start)])
        except OSError:
            return None
