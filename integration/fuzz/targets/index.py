"""Index files, and the records that are read through them. Python's `int` and Google's CRC-32C are the oracles."""

import re
from itertools import accumulate, pairwise

import numpy as np

import aiorecords as ar
from aiorecords._native import core
from aiorecords.formats.tfrecord.index import format_index, parse_index, verified
from integration.fuzz.harness import SEPARATOR, controls, expect_ours, guarded, guarded_records
from tests.support.tfrecords import flipped, framed

SIZES = [16, 17, 100, 16, 316]
FILE = framed([bytes(size - 16) for size in SIZES])


def seeds():
    for sizes in ([], SIZES, SIZES[::-1], [len(FILE)], [10**power for power in range(2, 18)]):
        text = format_index(np.cumsum([0, *sizes]))
        for variant in (text, text.rstrip(), text.replace(b"\n", b"\r\n"), text.replace(b" ", b"\t")):
            yield bytes(1) + variant + SEPARATOR + b"\x14\x01"


def check(data):
    skips, body = controls(data, 1)
    text, _, corruption = body.partition(SEPARATOR)
    expected = _boundaries(text)
    core.parse_index(guarded(text), np.zeros(text.count(b"\n") + 1, np.int64))
    try:
        boundaries = parse_index(text, "index", expected[-1] if expected else len(FILE))
    except ar.IndexMismatchError:
        assert not expected or not re.fullmatch(rb"(\d{1,18} \d{1,18}\n)*", text)
        return
    assert boundaries.tolist() == expected
    assert _boundaries(format_index(boundaries)) == expected
    file = FILE
    for offset, bits in zip(corruption[:16:2], corruption[1::2], strict=False):
        file = flipped(file, offset, bits)
    _check_frames([file[start:stop] for start, stop in pairwise(expected[:20])], skips % 2)


def _boundaries(text):
    """None unless `text` is pairs of numbers for records that follow one another."""
    words = text.split()
    if len(words) % 2 or not all(word.isdigit() and len(word) < 100 for word in words):
        return None
    offsets, lengths = list(map(int, words[::2])), list(map(int, words[1::2]))
    boundaries = list(accumulate(lengths, initial=0))
    return boundaries if boundaries[:-1] == offsets and min(lengths, default=16) >= 16 else None


def _check_frames(frames, is_skipping):
    skipped = []
    records, error = verified(guarded_records(frames), skipped.append if is_skipping else None)
    expect_ours(error)
    assert all(isinstance(skip, ar.CorruptRecordError) for skip in skipped)
    seen = frames[: len(records) + len(skipped)]
    assert records.tolist() == [frame[12:-4] for frame in seen if framed([frame[12:-4]]) == frame]
    if error is None:
        assert seen == frames
    else:
        assert framed([frames[len(seen)][12:-4]]) != frames[len(seen)]
