"""Driving a splitter as the file reader does, with the bytes divided in any way."""

import json
from typing import NamedTuple

from aiorecords.formats.protocols import SplitterState


class Split(NamedTuple):
    elements: list
    error: BaseException | None
    skips: list
    places: list
    """Each place that the splitter stood at, with the number of elements and skips before it."""


def split(format, data, *, step=1 << 20, place=None, skip=False, span=None):
    elements, skips, places, error = [], [], [], None
    on_skip = skips.append if skip else None
    if span is None:
        splitter = format.splitter("f", place or SplitterState(), on_skip)
    else:
        splitter = format.range_splitter("f", *span, len(data), place, on_skip)
    while error is None and (offset := splitter.wanted_offset) is not None:
        assert offset <= len(data)
        places.append((SplitterState(*json.loads(json.dumps(splitter.state))), len(elements), len(skips)))
        items, error = (
            splitter.feed(memoryview(data[offset : offset + step])) if offset < len(data) else splitter.finish()
        )
        elements += items.tolist()
        if offset == len(data):
            break
    return Split(elements, error, skips, places)


def split_every_way(format, data, **options):
    """The outcome, once it has proved the same for several divisions of the bytes and from every place."""
    whole = split(format, data, **options)
    for step in (1, 7):
        pieces = split(format, data, step=step, **options)
        assert _outcome(pieces) == _outcome(whole)
        for place, count, skip_count in {repr(each): each for each in pieces.places}.values():
            assert _outcome(split(format, data, place=place, **options)) == _outcome(whole, count, skip_count)
    return whole


def _outcome(result, count=0, skip_count=0):
    # As text, so that NaN equals NaN and 1 differs from 1.0.
    return repr(result.elements[count:]), repr(result.error), repr(result.skips[skip_count:])
