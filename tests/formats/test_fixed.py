import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiorecords.errors import CorruptRecordError, Error
from aiorecords.formats.fixed import FixedFormat
from tests.support.splitting import split, split_every_way

FORMATS = st.builds(
    FixedFormat, st.integers(1, 9), st.integers(0, 9), st.integers(0, 9), st.none() | st.integers(1, 12)
)


def expected(format, data):
    """The records, and whether a byte that should be in one is in none."""
    body, size = range(format.header_bytes, len(data) - format.footer_bytes), format.record_bytes
    spans = [range(start, min(start + size, body.stop)) for start in body[:: format.hop_bytes or size]]
    whole = [span for span in spans if len(span) == size]
    is_cut = body.stop < body.start or set().union(*spans) != set().union(*whole)
    return [data[span.start : span.stop] for span in whole], is_cut


@given(FORMATS, st.integers(0, 50), st.booleans())
def test_whole_records_come_first_and_a_leftover_is_reported(format, size, skip):
    data = bytes(range(size))
    result = split_every_way(format, data, skip=skip)
    assert (result.elements, bool(result.skips if skip else result.error)) == expected(format, data)
    assert not (skip and result.error)


@given(FORMATS, st.integers(1, 50), st.lists(st.integers(0, 50), max_size=3))
def test_ranges_give_each_record_and_each_error_once(format, size, boundaries):
    data = bytes(range(size))
    bounds = [0, *sorted(min(boundary, size) for boundary in boundaries), size]
    parts = [split_every_way(format, data, span=span) for span in itertools.pairwise(bounds)]
    records = [record for part in parts for record in part.elements]
    assert (records, sum(part.error is not None for part in parts)) == expected(format, data)


def test_a_leftover_is_located():
    error = split(FixedFormat(4, 2, 1), b"hhaaaabbbbccf").error
    assert isinstance(error, CorruptRecordError)
    assert str(error).startswith("f: record 2 at byte 10: only 2 of its 4 bytes")


@pytest.mark.parametrize(
    "options", [{"record_bytes": 0}, {"header_bytes": -1}, {"footer_bytes": "1"}, {"hop_bytes": -1}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(Error, match=next(iter(options))):
        FixedFormat(**{"record_bytes": 1} | options)
