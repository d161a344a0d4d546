import gzip
import io
import random
import struct
import zlib

import pytest
import zstandard

from aiorecords.errors import ArgumentError, ArgumentTypeError, CorruptRecordError
from aiorecords.formats.compression import wrappers
from aiorecords.formats.compression.streams import (
    HEAD_BYTES,
    Compressor,
    Decompressor,
    check_compression,
    detect_compression,
)
from aiorecords.formats.tfrecord.framing import TFRecordFormat
from tests.support.tfrecords import COMPRESSORS, flipped, framed

KINDS = ["gzip", "zlib", "zstd"]
TEXT = b"".join(b"line %d\n" % random.Random(i).randrange(10**6) for i in range(1500))


def inflate(inflater, data, step=1 << 30, max_bytes=1 << 20):
    parts = []
    try:
        for at in range(0, len(data), step):
            inflater.feed(data[at : at + step])
            while part := inflater.read(max_bytes):
                assert len(part) <= max_bytes
                parts.append(bytes(part))
        inflater.finish()
    except CorruptRecordError as error:
        assert error.url == "f"
        return b"".join(parts), str(error)
    return b"".join(parts), None


def detect(data):
    return detect_compression(data[:HEAD_BYTES], TFRecordFormat().is_uncompressed)


def test_names_are_taken_as_tensorflow_spells_them_too():
    assert [check_compression(name) for name in (None, "", "GZIP", "auto")] == ["none", "none", "gzip", "auto"]
    with pytest.raises(ArgumentError, match="'zstd', not 'bz2'"):
        check_compression("bz2")
    with pytest.raises(ArgumentTypeError):
        check_compression(True)


@pytest.mark.parametrize("kind", COMPRESSORS)
@pytest.mark.parametrize("content", [b"", b"a", TEXT, framed([bytes(35_615)]), framed([bytes(40_056)])], ids=len)
def test_compression_is_detected_from_the_content(kind, content):
    assert detect(COMPRESSORS[kind](content)) == kind


def test_zlib_is_detected_at_every_level_and_window():
    for level in range(10):
        for bits in range(9, 16):
            assert detect(zlib.compress(TEXT, level, bits)) == "zlib"


@pytest.mark.parametrize("start", [b"x^", b"HK", b"8O", b"hC", b"XG", b"(S"])
def test_text_that_starts_like_zlib_stays_plain(start):
    for letter in range(32, 127):
        for size in (0, 1, 5, 2000):
            assert detect(start + (bytes([letter]) + TEXT)[:size]) == "none"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("step", "max_bytes"), [(1, 1000), (7, 3), (1000, 1 << 20), (1 << 30, 4096)])
@pytest.mark.parametrize("careful", [False, True])
def test_every_member_is_read(kind, step, max_bytes, careful):
    parts = [TEXT[:5000], b"", b"x", bytes(3000), random.Random(0).randbytes(500)]
    data = b"".join(map(COMPRESSORS[kind], parts))
    assert inflate(Decompressor(kind, "f", careful=careful), data, step, max_bytes) == (b"".join(parts), None)


@pytest.mark.parametrize("step", [1, 1000])
def test_optional_header_fields_and_skippable_frames_are_passed_over(step):
    plain = COMPRESSORS["gzip"](b"abc")
    head = plain[:3] + b"\x1e" + plain[4:10] + b"\x03\x00x\x00z" + b"name\x00comment\x00"
    data = head + struct.pack("<H", zlib.crc32(head) & 0xFFFF) + plain[10:]
    assert inflate(Decompressor("gzip", "f"), data, step) == (zlib.decompress(data, 31), None)
    data = b"\x50\x2a\x4d\x18\x02\x00\x00\x00hi" + zstandard.compress(b"abc")
    assert inflate(Decompressor(detect(data), "f"), data, step) == (b"abc", None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_anywhere_is_an_error_but_an_empty_file_is_not(kind):
    data = COMPRESSORS[kind](TEXT[:400])
    assert inflate(Decompressor(kind, "f"), b"") == (b"", None)
    for size in range(1, len(data)):
        output, error = inflate(Decompressor(kind, "f"), data[:size])
        assert "cut short" in error
        assert TEXT.startswith(output)
        assert inflate(Decompressor(kind, "f"), data[:size], 1, 16)[0] == output
    assert output == TEXT[:400]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [5, 1 << 30])
def test_a_bad_checksum_or_trailing_garbage_comes_after_all_the_output(kind, step):
    data = COMPRESSORS[kind](TEXT)
    for damaged, problem in [(flipped(data, len(data) - 1), "checksum"), (data + bytes(9), "something else")]:
        output, error = inflate(Decompressor(kind, "f"), damaged, step)
        assert output == TEXT
        assert problem in error


def invalid_after_text(kind):
    if kind == "zstd":
        compressor = zstandard.ZstdCompressor().compressobj()
        return compressor.compress(TEXT) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) + b"\x06\x00\x00"
    compressor = zlib.compressobj(wbits=31 if kind == "gzip" else 15)
    return compressor.compress(TEXT) + compressor.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 20


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [1, 999, 1 << 30])
def test_all_that_precedes_invalid_data_is_returned_first(kind, step):
    output, error = inflate(Decompressor(kind, "f"), invalid_after_text(kind), step, 5000)
    assert output == TEXT
    assert "cannot be read" in error


def test_output_dropped_far_into_a_stream_is_told_and_a_careful_inflater_gets_it(monkeypatch):
    monkeypatch.setattr(wrappers, "REPLAY_BYTES", 100)
    inflater = Decompressor("gzip", "f")
    output, error = inflate(inflater, invalid_after_text("gzip"))
    assert inflater.dropped_output
    assert TEXT.startswith(output)
    assert inflate(Decompressor("gzip", "f", careful=True), invalid_after_text("gzip")) == (TEXT, error)


@pytest.mark.parametrize(("given", "real"), [(a, b) for a in KINDS for b in COMPRESSORS if a != b])
def test_a_wrong_setting_suggests_the_right_one(given, real):
    assert f"compression='{real}'" in inflate(Decompressor(given, "f"), COMPRESSORS[real](TEXT))[1]


@pytest.mark.parametrize("kind", KINDS)
def test_other_libraries_read_what_is_deflated(kind):
    deflater = Compressor(kind)
    data = deflater.compress(TEXT) + deflater.compress(memoryview(TEXT)) + deflater.finish()
    read = {"gzip": gzip.decompress, "zlib": zlib.decompress, "zstd": lambda d: zstandard.open(io.BytesIO(d)).read()}
    assert read[kind](data) == TEXT * 2
    assert len(data) < len(TEXT)
