"""WebDataset shards, strict, skipping and decoded. The oracle is Python's `tarfile`, with webdataset's pattern.

No fuzzer guesses a checksum, so an input is a list of steps that each add a valid or a corrupt part to the file.
"""

import contextlib
import gzip
import io
import logging
import random
import re
import tarfile
import warnings
from unittest import mock

import numpy as np

from aiorecords.formats.tar import samples, splitter
from aiorecords.formats.tar.format import WebDatasetFormat
from integration.fuzz.harness import SEPARATOR, controls, pick, split_consistently
from tests.support.tars import END, FORMATS, edited, files_of, member, replaced

FIELDS = ["jpg", "txt", "cls", "json", "npy", "json.gz", "npy.gz", "JPG"]
FOLDERS = ["", "", "./", "d/", "d/._", "v1.2/", "é" * 30 + "/" + "x" * 70, "__meta__/"]
VALID_STEPS = 8


def seeds():
    rng = random.Random(0)
    np.save(array := io.BytesIO(), np.arange(3))
    payloads = [b"", b"7", b'{"a": [1]}', b"9 size=3\n", b"12 path=a.b\n", array.getvalue(), b"x" * 600]
    for number in range(60):
        kinds = [rng.randrange(16 if number % 3 else VALID_STEPS) for _ in range(rng.randint(1, 8))]
        steps = [bytes([kind]) + rng.randbytes(2) + rng.choice(payloads) for kind in kinds]
        yield rng.randbytes(3) + SEPARATOR.join(steps)


def check(data):
    limit, window, division, body = controls(data, 3)
    limit, (file, is_valid) = pick([1 << 16, 1 << 16, 300], limit), make_file(body)
    with quietly(), mock.patch.object(splitter, "SEARCH_BYTES", pick([2048, 8192, 1 << 16], window)):
        strict = split_consistently(WebDatasetFormat(False, limit), file, division)
        skipping = split_consistently(WebDatasetFormat(False, limit), file, division, skip=True)
        with mock.patch.object(samples, "DECOMPRESSED_CHUNK_BYTES", pick([0, 1 << 20], window // 4)):
            decoded = split_consistently(WebDatasetFormat(True, limit), file, division, skip=True)
    assert skipping.error is None and decoded.error is None and bool(skipping.skips) == bool(strict.error)
    assert skipping.elements[: len(strict.elements)] == strict.elements
    assert len(decoded.elements) + len(decoded.skips) == len(skipping.elements) + len(skipping.skips)
    assert all(content in file for _, content in files_of(skipping.elements))
    if is_valid:
        assert skipping.elements == samples_in(file, limit)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore"), mock.patch.object(logging.getLogger("aiorecords"), "disabled", True):
        yield


def samples_in(file, limit):
    groups = []
    with tarfile.open(fileobj=io.BytesIO(file), mode="r:") as archive:
        for info in archive:
            content, parts = archive.extractfile(info).read(), re.fullmatch(r"((?:.*/)?[^.]+)\.([^/]*)", info.name)
            if parts and "__meta__" not in info.name:
                if not groups or groups[-1][0] != parts[1]:
                    groups.append((parts[1], []))
                groups[-1][1].append((parts[2].lower(), content))
    return [
        {"__key__": key, "__url__": "f", **dict(fields)}
        for key, fields in groups
        if len(dict(fields)) == len(fields) and sum(len(content) for _, content in fields) <= limit
    ]


def make_file(body):
    """The file, and whether it is one valid archive."""
    file, ending, is_valid = b"", END, True
    for step in body.split(SEPARATOR, 15):
        kind, first, second, payload = controls(step, 3)
        kind, at = kind % 16, (first * 256 + second) % max(1, len(file))
        name = f"{pick(FOLDERS, first // 4)}{first % 4}.{pick(FIELDS, second)}"
        is_valid &= kind < VALID_STEPS
        match kind - VALID_STEPS:
            case 0:
                file += payload
            case 1:
                file = replaced(file, at, payload)
            case 2 if file and not len(file) % 512:
                file = edited(file, at, payload[: 512 - at % 512])
            case 3:
                file += member(name, payload, "gnu", type=bytes([pick(b"xXgLKSM15\0", first)]))
            case 4:
                file += bytes(512 * (first % 24))
            case 5 if len(file) < 16384:
                file = member(name, file + END, "gnu")
            case 6:
                file, ending = (file + END)[: at + first % 2 * 1024], b""
            case 7:
                file += edited(member(name, payload, "gnu", type=tarfile.GNUTYPE_SPARSE), 482, b"\1")
            case _:
                content = gzip.compress(payload, mtime=0) if name.endswith(".gz") and kind else payload
                file += member(name, content, pick(list(FORMATS), kind))
    return file + ending, is_valid
