"""Cache files that no writer of ours made, though their checksums are right."""

import json
import struct
from unittest import mock

import pytest

from aiorecords._native import core
from aiorecords.engine.chunk import Chunk
from aiorecords.ops.caching import segments
from aiorecords.storage.cache import spans
from aiorecords.values.items import Objects

BODY = struct.pack("<8q", 1, 0, 0, 0, 0, -1, 2**40, 0) + b"\xff"


def one(column):
    return ["objects", 1, 0, column]


def number_at(start):
    return ["<i8", [1], start]


OUTLINES = {
    "an array before the frame": one(["arrays", "|u1", [[8]], -(2**30)]),
    "a negative dimension": one(["numbers", ["|V0", [-1], 0]]),
    "a shape of text": one(["object arrays", [["a", 2**40]], ["none"]]),
    "endless values": one(["sequences", "list", number_at(48), ["none"]]),
    "endless empty rows": one(["numbers", ["<i8", [2**40, 0], 0]]),
    "the same bytes many times": one(["tuples", [["arrays", "|u1", [[64]], 0]] * 9]),
    "a negative length": one(["text", "bytes", number_at(40), 0]),
    "a group that runs out": one(["mixed", number_at(8), [[0, ["none"]]]]),
    "fewer elements than the header": ["objects", 0, 0, ["none"]],
    "a short column": ["columns", 1, False, ["arrays", "<i8", [[0]], 0]],
    "a batch beyond its rows": ["batches", one(["none"]), ["<i8", [2], 32]],
    "a record beyond the frame": ["records", [None], ["<i8", [1, 4], 0], 65],
    "a line that is not text": ["lines", [None], ["<i8", [1, 4], 0], 64],
}


def read(tmp_path, outline):
    text = json.dumps([[None, 0], outline]).encode()
    with mock.patch.object(segments, "encode_items", return_value=[struct.pack("<Q", len(text)), text, BODY]):
        (tmp_path / "segment").write_bytes(b"".join(segments.frame(0, 0, Chunk(Objects([0]), None))))
    with open(tmp_path / "segment", "rb") as file:
        return [chunk.items.tolist() for chunk in segments.SegmentReader(file.fileno(), 0, 0, 1).chunks(0)]


@pytest.mark.parametrize("name", OUTLINES)
def test_a_frame_whose_outline_does_not_fit_is_corrupt(tmp_path, name):
    assert read(tmp_path, one(["numbers", number_at(0)])) == [[1]]
    with pytest.raises(spans.CorruptCacheError):
        read(tmp_path, OUTLINES[name])


@pytest.mark.parametrize("change", [{"size": "9"}, {"capacity": -1}, {"capacity": 2**70}, {"other": 1}], ids=str)
def test_a_span_whose_header_does_not_fit_is_corrupt(tmp_path, change):
    text = json.dumps(spans.SpanHeader("f", 9, "v", 0, 9, "g")._asdict() | change).encode()
    (tmp_path / "span").write_bytes(struct.pack("<8sIII", spans.MAGIC, 1, len(text), core.crc32c(text)) + text)
    with pytest.raises(spans.CorruptCacheError):
        spans.SpanFile(str(tmp_path / "span"))
