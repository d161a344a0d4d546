import pytest

import aiorecords as ar
from tests.support.elements import fail_on_thirds
from tests.support.pipelines import check_pipeline, until_error


def test_drops_the_failing_elements():
    check_pipeline(lambda: ar.range(9).map(fail_on_thirds).map(abs).ignore_errors(), [1, 2, 4, 5, 7, 8])


def test_drops_the_whole_row_of_a_zip():
    check_pipeline(
        lambda: ar.zip(
            ar.range(1, 9).map(fail_on_thirds).prefetch().map(abs), ar.range(8).map(lambda x: x + 0 // x)
        ).ignore_errors(),
        [(2, 1), (4, 3), (5, 4), (7, 6), (8, 7)],
    )


def test_ignore_errors_counts_logs_and_has_a_limit(caplog):
    dataset = ar.range(10).map(lambda x: 1 // (x % 2))
    with dataset.ignore_errors().iterator() as elements:
        assert len(list(elements)) == elements.stats().skips == len(caplog.records) == 5
    with pytest.raises(ZeroDivisionError, match="max_skips=2"):
        list(dataset.ignore_errors(max_skips=2))


def test_ignore_errors_does_not_hide_an_outage():
    def fetch(_):
        raise ar.StorageError("the store is down")

    with pytest.raises(ar.StorageError):
        list(ar.range(3).map(fetch).ignore_errors())


def test_failure_far_before_a_zip_raises_rather_than_shift_one_side():
    left = ar.range(6).map(lambda x: x + 0 // (x - 2)).filter(lambda _: True)
    assert until_error(ar.zip(left, ar.range(6)).ignore_errors(), ZeroDivisionError)[0] == [(0, 0), (1, 1)]
