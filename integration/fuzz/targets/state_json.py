"""The native copy of a state and its text. Python's `json` is the oracle."""

import json

from aiorecords._native import core
from integration.fuzz.mutation import NUMBERS, OTHERS


def seeds():
    for value in [*NUMBERS, *OTHERS, -(1 << 63), 'a"\\\x7f', "é"]:
        yield json.dumps([value, [[value], None], {"b": [1], "a": value}]).encode()


def check(data):
    try:
        value = _with_tuples(json.loads(data))
    except (ValueError, RecursionError):
        return
    expected, text = _through_json(value)
    for with_text in (True, False):
        copy, written = core.copy_as_json(value, _through_json, with_text)
        assert (repr(copy), written) == (repr(expected), text.encode() if with_text else b"")


def _through_json(value):
    text = json.dumps(value, separators=(",", ":"), sort_keys=True)
    return json.loads(text), text


def _with_tuples(value, depth=0):
    if depth > 100:
        raise ValueError("too deep for the oracle")
    if isinstance(value, dict):
        return {key: _with_tuples(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list):
        return (tuple if len(value) % 2 else list)(_with_tuples(part, depth + 1) for part in value)
    return value
