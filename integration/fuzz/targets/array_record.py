"""ArrayRecord files, whole and chunk by chunk. The oracle is what was written, and each chunk decoded by itself.

No fuzzer guesses a checksum, so an input is a list of steps that each add a valid or a malformed chunk, or spoil the
footer, and the checksums are computed afterwards. The file may then be truncated.
"""

import random
from unittest import mock

import numpy as np

import aiorecords as ar
from aiorecords.formats.array_record import chunks, codecs, footer, salvage
from aiorecords.formats.array_record.format import ArrayRecordFormat
from aiorecords.formats.indexed import Lost, StoredFile
from aiorecords.formats.records import NUMBER
from integration.fuzz.harness import SEPARATOR, controls, guarded, pick, portable
from tests.support.array_records import CODECS, Chunk, Writer, chunk_of, message

VALID_STEPS = 4
MAX_CHUNK_BYTES = 1 << 20


class MemoryFile(StoredFile):
    def __init__(self, data):
        self.name, self.size, self._data = "f", len(data), data

    def read(self, start, stop):
        assert start >= 0
        return guarded(self._data[start:stop])

    def with_suffix(self, suffix):
        raise AssertionError("an ArrayRecord file stands alone")


def seeds():
    rng = random.Random(0)
    payloads = [
        b"",
        b"a",
        b"a,,bc",
        b"ab" * 200,
        message(64, 1, 1),
        b"\x0a\6" + message(1, 1, 1) + b"," + message(64, 1, 1),
    ]
    payloads += [chunk_of([b"ab" * 20, b"c"], codec).data for codec in CODECS]
    for number in range(80):
        kinds = [rng.randrange(12 if number % 4 else VALID_STEPS) for _ in range(rng.randint(1, 5))]
        yield rng.randbytes(4) + SEPARATOR.join(
            bytes([kind]) + rng.randbytes(2) + rng.choice(payloads) for kind in kinds
        )


def check(data):
    limit, run_bytes, position, cut, body = controls(data, 4)
    limit, (file, written) = pick([MAX_CHUNK_BYTES, MAX_CHUNK_BYTES, 30], limit), make_file(body, position)
    if is_cut := cut >= 160:
        file = file[: (position >= 128) * (1 << 16) + 8 * (cut - 159)]
    with (
        mock.patch.object(chunks, "MAX_CHUNK_BYTES", MAX_CHUNK_BYTES),
        mock.patch.object(footer, "MAX_CHUNK_BYTES", MAX_CHUNK_BYTES),
        mock.patch.object(salvage, "MAX_CHUNK_BYTES", MAX_CHUNK_BYTES),
        mock.patch.object(chunks, "RUN_BYTES", pick([1 << 20, 200], run_bytes)),
    ):
        try:
            index = ArrayRecordFormat(limit).index(file := MemoryFile(file))
        except ar.DataError:
            assert written is None
            return
        blocks = range(len(index.rows) - 1)
        together = decoded(index, [blocks], file)
        # The second copy of the extension loads the library for itself.
        with portable(), mock.patch.object(codecs, "has_libzstd", codecs.has_libzstd.__wrapped__):
            assert decoded(index, [range(block, block + 1) for block in blocks], file) == together
        for block in np.flatnonzero(np.diff(index.rows) == 1):
            stored = file.read(start := index.edges[block], index.edges[block + 1])
            single = index.form.decode_single(stored, np.array([[0, 0, len(stored), -1, 0, start]]))
            assert single in (None, together[index.rows[block]])
        # The two decoders differ in the malformed frames that they accept.
        with mock.patch.object(codecs, "has_libzstd", lambda: False):
            fallback = decoded(index, [blocks], file)
    assert len(together) == len(fallback) == len(index)
    assert bool(index.error) >= is_cut
    if written is not None:
        expected = [record if len(record) <= limit else None for record in written]
        assert together == fallback == ([*expected[: len(index) - 1], None] if is_cut else expected)


def decoded(index, spans, file):
    """Every record, or None for one that is lost."""
    records = []
    for part in (part for span in spans for part in index.decode(span, file)):
        if isinstance(part, Lost):
            assert (part.error is index.error or part.error.record == len(records)) and part.rows > 0
        else:
            assert np.array_equal(part.table[:, NUMBER], np.arange(len(part)) + len(records))
        records += [None] * part.rows if isinstance(part, Lost) else part.tolist()
    return records


def make_file(body, position):
    """The file, and its records if it is valid."""
    writer, entries, written, footer_chunk, is_valid = Writer(), [], [], None, True
    if position >= 128:
        writer.pad(position - 128)
    for step in body.split(SEPARATOR, 15):
        kind, first, second, payload = controls(step, 3)
        kind, records = kind % 12, payload.split(b",") if first & 4 else [payload]
        chunk = chunk_of(records, pick(list(CODECS), first))
        written, is_valid = written + records, is_valid and kind < VALID_STEPS
        match kind - VALID_STEPS:
            case 0:
                chunk = Chunk(payload, first % 4, second)
            case 1:
                data, at = chunk.data, second % len(chunk.data)
                chunk = chunk._replace(data=data[:at] + bytes([data[at] ^ 1 << first // 32]) + data[at + 1 :])
            case 2:
                chunk = chunk._replace(data=chunk.data[:second], kind=pick("rrrtp", first // 8))
            case 3:
                chunk = chunk_of(records, pick(list(CODECS), first), [second << first // 4] * len(records))
            case 4:
                footer_chunk = chunk
            case 5:
                writer.file[(first << 8 | second) % len(writer.file)] ^= 1
            case 6:
                entries.append((len(writer.file) - second, 0, 1 << first // 4))
            case 7:
                chunk = chunk._replace(decoded_bytes=second << first // 8)
        entries.append((writer.add(chunk), chunk.decoded_bytes, chunk.records))
    entries = [(max(0, offset), *rest) for offset, *rest in entries]
    if footer_chunk:
        return writer.end(writer.add(footer_chunk)), None
    return writer.close(entries, pick(list(CODECS), position)), written if is_valid else None
