"""Driving a splitter as the file reader does, with the bytes divided in any way."""

import json
from typing import NamedTuple

from aiorecords.formats.protocols import SplitterState


class Split(NamedTuple):
    elements: list
    error: BaseException | None
    skips: list
    states: list
    """Each state that the splitter was in, with the number of elements and skips before it."""


def split(format, data, *, step=1 << 20, state=None, skip=False, span=None):
    elements, skips, states, error = [], [], [], None
    on_skip = skips.append if skip else None
    if span is None:
        splitter = format.splitter("f", state or SplitterState(), on_skip)
    else:
        splitter = format.range_splitter("f", *span, len(data), state, on_skip)
    while error is None and (offset := splitter.wanted_offset) is not None:
        assert offset <= len(data)
        states.append((SplitterState(*json.loads(json.dumps(splitter.state))), len(elements), len(skips)))
        items, error = (
            splitter.feed(memoryview(data[offset : offset + step])) if offset < len(data) else splitter.finish()
        )
        elements += items.tolist()
        if offset == len(data):
            break
    return Split(elements, error, skips, states)


def split_every_way(format, data, **options):
    """The outcome, once it has proved the same for several divisions of the bytes and from every state."""
    whole = split(format, data, **options)
    for step in (1, 7):
        divided = split(format, data, step=step, **options)
        assert _outcome(divided) == _outcome(whole)
        for state, count, skip_count in {repr(each): each for each in divided.states}.values():
            assert _outcome(split(format, data, state=state, **options)) == _outcome(whole, count, skip_count)
    return whole


def _outcome(result, count=0, skip_count=0):
    # As text, so that NaN equals NaN and 1 differs from 1.0.
    return repr(result.elements[count:]), repr(result.error), repr(result.skips[skip_count:])
