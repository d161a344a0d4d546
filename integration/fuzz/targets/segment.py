"""The files of both caches. An input is JSON, a line break and binary data, to which right checksums are added.

A file must be read as whole elements or be called corrupt, whoever wrote it.
"""

import contextlib
import functools
import json
import os
import struct
import tempfile
from collections import OrderedDict
from unittest import mock

import numpy as np

import aiorecords as ar
from aiorecords._native import core
from aiorecords.engine.chunk import Chunk
from aiorecords.formats import serialization
from aiorecords.formats.records import ORIGIN, Records, origin_id
from aiorecords.formats.text.lines import Lines
from aiorecords.ops.caching import segments
from aiorecords.storage.cache import spans
from aiorecords.values.items import Batches, Columns, Objects
from integration.fuzz.harness import controls
from tests.support.tfrecords import flipped

STARTS_WITH_JSON = True
COUNT = 2
SEED = 7


def seeds():
    records = Records.of([b"ab", b"", b"cde"])
    records.table[:, ORIGIN] = origin_id("f")
    pairs = [
        (1, 2**70),
        (None, 0.5),
        (b"a", bytearray(b"b")),
        ("é", "b"),
        (np.float16(1), np.str_("a")),
        (np.arange(3), np.arange(2)),
        (np.ones((2, 2), "u1"),) * 2,
        (np.zeros(1, [("a", "i2", (2,)), ("b", "S2")]), np.array(1, "M8[s]")),
        (np.array([b"a", None], object), np.array([1], object)),
        ({"a": 1, "b": (True, ())}, {"a": 2, "b": (False, ())}),
        ({1: [2]}, OrderedDict(a={3})),
        (ar.Ragged(np.arange(2), np.arange(3)), spans.SpanHeader("f", 1, "v", 0, 1, "g")),
    ]
    runs = [Objects(list(pair)) for pair in pairs] + [records.slice(0, 2), Lines.of([b"a", "é".encode()])]
    runs += [Columns({"a": np.arange(2), "b": np.array([b"x", b"y"], object)}, 2, plain=True)]
    runs += [Batches(inner, np.array([0, 1, 3])) for inner in (records, Columns((np.ones((3, 2)),), 3))]
    for run in runs:
        _, text, *pieces = serialization.encode_items(run, ([1, None], 0))
        yield text.rstrip() + b"\n" + bytes(3) + b"".join(pieces)
    yield json.dumps(spans.SpanHeader("f", 9, "v", 0, 9, "g")._asdict()).encode() + b"\n" + bytes(99)


def check(data):
    text, _, rest = data.partition(b"\n")
    place, bits, first, body = controls(rest, 3)
    if text.startswith(b"{"):
        prefix = spans._PREFIX.pack(spans.MAGIC, spans.VERSION, len(text), core.crc32c(text))
        _check_span(flipped(prefix, place % len(prefix), bits) + text + body)
        return
    with mock.patch.object(segments, "encode_items", return_value=[struct.pack("<Q", len(text)), text, body]):
        frames = [segments.frame(SEED, ordinal, Chunk(Objects([0] * COUNT), None)) for ordinal in (0, COUNT)]
    file = b"".join(piece for frame in frames for piece in frame)
    if first >= 192:
        file = _resealed(flipped(file, place % segments.HEADER_BYTES, bits))
    # At its real size, each input that comes near this limit would take seconds.
    with mock.patch.object(serialization, "MAX_UNBACKED_VALUES", 1000), contextlib.suppress(spans.CorruptCacheError):
        _check_segment(file, first % (2 * COUNT))


def _resealed(file):
    head = file[: segments.HEADER_BYTES - 4]
    return head + segments._seal(head, SEED) + file[segments.HEADER_BYTES :]


def _check_segment(file, first):
    count = 0
    for chunk in segments.SegmentReader(_stored(file).fileno(), SEED, 0, 2 * COUNT).chunks(first):
        items = chunk.items
        assert len(items) == len(items.tolist()) == len(items.take(np.arange(len(items))).compact().tolist()) > 0
        assert items.nbytes >= 0 and chunk.skip >= 0
        _touch(items.tolist())
        count += len(items)
    assert count == 2 * COUNT - first


def _touch(value):
    """Copy every array, which the sanitizer sees."""
    if isinstance(value, np.ndarray) and value.nbytes:
        _touch(value.tolist() if value.dtype == object else value.tobytes())
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _touch(part)


def _check_span(file):
    with contextlib.suppress(spans.CorruptCacheError), spans.SpanFile(_stored(file).name) as span:
        assert span.header.file_bytes > span.header.capacity >= 0
        span.checksums(0, spans.PAGE_BYTES)
        span.read(0, memoryview(core.Block(100)))


def _stored(data):
    file = _file()
    file.truncate(0)
    os.pwrite(file.fileno(), data, 0)
    return file


@functools.cache
def _file():
    return tempfile.NamedTemporaryFile()
