"""TFRecord framing, strict and skipping. The oracle is a reader of a few lines on Google's CRC-32C.

No fuzzer guesses a checksum, so an input is a list of steps that each add a valid or a corrupt part to the file.
"""

import random
from unittest import mock

from aiorecords.formats.tfrecord import framing
from integration.fuzz.harness import SEPARATOR, controls, pick, split_consistently
from tests.support.tfrecords import flipped, framed, header, masked_crc


def seeds():
    rng = random.Random(0)
    for _ in range(60):
        steps = [rng.randbytes(rng.choice([3, 4, 9, 40, 300])) for _ in range(rng.randint(1, 8))]
        yield rng.randbytes(3) + SEPARATOR.join(steps)


def check(data):
    limit, window, division, body = controls(data, 3)
    limit, file = pick([1 << 16, 1 << 16, 30], limit), make_file(body)
    format = framing.TFRecordFormat(limit)
    records, is_valid = leading_records(file, limit)
    strict = split_consistently(format, file, division)
    assert (strict.elements, strict.error is None) == (records, is_valid)
    # A window of the real size would never slide over files this small.
    with mock.patch.object(framing, "SEARCH_BYTES", pick([64, 500, 1 << 16], window)):
        skipping = split_consistently(format, file, division, skip=True)
    assert skipping.error is None and bool(skipping.skips) != is_valid
    assert skipping.elements[: len(records)] == records
    offset = 0
    for record in skipping.elements:
        offset = file.index(framed([record]), offset) + len(record) + 16


def leading_records(file, limit):
    """The records before the first corruption, and whether there is none."""
    records, at = [], 0
    while at < len(file):
        length = int.from_bytes(file[at : at + 8], "little")
        record = file[at + 12 : at + 12 + length]
        if length > limit or file[at : at + 16 + length] != header(length) + record + masked_crc(record):
            return records, False
        records.append(record)
        at += 16 + length
    return records, len(file) == at


def make_file(body):
    file = b""
    for step in body.split(SEPARATOR, 31):
        kind, offset, bits, payload = controls(step, 3)
        match kind % 10:
            case 0:
                file += payload
            case 1:
                file += header(int.from_bytes(payload[:8], "little"))
            case 2:
                file += flipped(framed([payload]), offset % (len(payload) + 16), bits)
            case 3:
                file += bytes(12) + framed([payload])[12:]
            case 4:
                file = framed([file])
            case 5:
                file = (payload + file[len(payload) :])[: len(file) - offset % 20]
            case 6 if len(file) < 4096:
                # Long enough for each width of the checksum's loops, or enough records to outgrow the table.
                file += framed([payload[:64] * offset] if bits % 2 else [payload[:4]] * (offset % 40))
            case _:
                file += framed([payload])
    return file
