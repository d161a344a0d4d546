"""What the targets share: inputs that a sanitizer can guard, and both native paths in one process."""

import contextlib
import functools
import importlib.util
import os
import shutil
import tempfile
from unittest import mock

import numpy as np

import aiorecords as ar
from aiorecords._native import core
from aiorecords.formats.records import BUFFER, START, Records
from tests.support.splitting import split

SEPARATOR = b"\xfe\xed"
"""Divides an input into records, fields or steps."""


def controls(data, count):
    """The first `count` bytes as numbers that choose options, and then the rest."""
    return *data[:count].ljust(count, b"\0"), data[count:]


def pick(choices, number):
    return choices[number % len(choices)]


def guarded(data):
    """A copy in an allocation of exactly its size. `bytes` has a header and a final zero, which hide a stray read."""
    view = memoryview(core.Block(len(data)))
    view[:] = data
    return view


def guarded_records(values):
    table = Records.of(values).table
    table[:, BUFFER], table[:, START] = np.arange(len(values)), 0
    return Records(tuple(map(guarded, values)), table)


class GuardedFile(bytes):
    def __getitem__(self, span):
        return guarded(super().__getitem__(span))


def split_consistently(format, data, number, **options):
    """The outcome of a splitter, once it has proved the same in blocks on the portable path, and after a resume."""
    file = GuardedFile(data)
    whole = split(format, file, **options)
    expect_ours(whole.error)
    with portable():
        divided = split(format, file, step=len(data) // 24 + 1 + number % 32, **options)
    assert _outcome(divided) == _outcome(whole)
    state, count, skip_count = pick(divided.states, number // 8)
    assert _outcome(split(format, file, state=state, **options)) == _outcome(whole, count, skip_count)
    return whole


def expect_ours(error):
    if error is not None and not isinstance(error, ar.Error):
        raise error


@contextlib.contextmanager
def portable():
    """Send the package's native calls to a second copy of the extension, which uses no vector instructions."""
    usual = {name: getattr(core, name) for name in _portable_names()}
    vars(core).update(_portable_names())
    try:
        yield
    finally:
        vars(core).update(usual)


@functools.cache
def _portable_names():
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AIORECORDS_PORTABLE="1"):
        spec = importlib.util.spec_from_file_location("portable.core", shutil.copy(core.__file__, folder))
        twin = importlib.util.module_from_spec(spec)
    assert twin.CRC32C_PATH == twin.VARINT_CODE == "portable"
    return {name: value for name, value in vars(twin).items() if not name.startswith("_")}


def _outcome(result, count=0, skip_count=0):
    # As text, so that NaN equals NaN and 1 differs from 1.0.
    return repr(result.elements[count:]), repr(result.error), repr(result.skips[skip_count:])
