"""JSON Lines, whole and in byte ranges. Python's `json` is the oracle for what is valid, and for every value."""

import json
import random
from unittest import mock

from aiorecords.formats.jsonl import problems
from aiorecords.formats.jsonl.format import JsonlFormat
from integration.fuzz.harness import GuardedFile, controls, pick, split_consistently
from tests.support.jsonl import INVALID_LINES, VALID_LINES, python_rows
from tests.support.splitting import split

OPTIONS = [{}, {}, {"columns": ("a", "é")}, {"max_line_bytes": 20}, {"encoding": "cp1252"}]
FIRST_LINE = b"{}\n"


def seeds():
    rng = random.Random(0)
    rows = [{"a": [1, "x"], "é": {"b": None}}, ["😀", 2.5]]
    texts = [json.dumps(rows), json.dumps(rows, indent=1), json.dumps(rows[0], indent=1), "a,b\n1,2\n", "PAR1"]
    texts += [end.join(map(json.dumps, order)) for end in ("\n", "\r\n\n\ufeff") for order in (rows, rows[::-1])]
    for text in texts:
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            yield bytes([0, *rng.randbytes(3)]) + text.encode(encoding)
    for line in VALID_LINES + INVALID_LINES:
        if len(line) < 1000:
            yield bytes([1, *rng.randbytes(3)]) + line


def check(data):
    mode, first, second, division, body = controls(data, 4)
    # A small sample lets short inputs reach past it.
    with mock.patch.object(problems, "SAMPLE_BYTES", 48 if mode & 2 else problems.SAMPLE_BYTES):
        pick([_check_file, _check_values], mode)(body, first, second, division)


def _check_file(body, boundary, options, division):
    format, skip = JsonlFormat(**pick(OPTIONS, options)), options >= 128
    whole = split_consistently(format, body, division, skip=skip)
    boundary = boundary * len(body) // 256
    halves = [split(format, GuardedFile(body), span=span, skip=skip) for span in ((0, boundary), (boundary, len(body)))]
    if whole.error is None:
        assert repr(halves[0].elements + halves[1].elements) == repr(whole.elements)
    else:
        assert halves[0].error or halves[1].error


def _check_values(body, is_ended, _, division):
    """After a good first line, exactly the lines that `json` refuses are skipped."""
    data = FIRST_LINE + body + b"\n" * (is_ended & 1)  # Only a line with its LF goes to the fast parser.
    found = split_consistently(JsonlFormat(), data, division, skip=True)
    rows, bad_lines = python_rows(data)
    assert (repr(found.elements), len(found.skips)) == (repr(rows), len(bad_lines))
