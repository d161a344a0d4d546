from collections import Counter

import numpy as np
import pytest

from aiorecords import hashing


def chi_square_is_plausible(counts):
    counts = np.asarray(counts, float).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    return statistic < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4096, 4097, 4225, 4226, 100_003])
def test_every_place_has_another_value(count):
    assert sorted(hashing.permuted(7, count, np.arange(count)).tolist()) == list(range(count))


def test_orders_never_change():
    assert hashing.permuted(1, 10, np.arange(10)).tolist() == [8, 4, 3, 7, 0, 1, 5, 9, 6, 2]
    assert hashing.permuted(2, 5000, np.array([0, 1, 4999])).tolist() == [992, 3042, 3726]
    assert hashing.permuted(2**64 - 1, 10**15, np.array([0, 10**15 - 1])).tolist() == [934082902423082, 141636973691467]


@pytest.mark.parametrize(("count", "orders"), [(2, 2), (3, 6), (4, 24), (5, 120)])
def test_every_order_of_a_few_is_as_likely(count, orders):
    seen = Counter(tuple(hashing.permuted(hashing.digest(n), count, np.arange(count))) for n in range(3000))
    assert len(seen) == orders
    assert chi_square_is_plausible(list(seen.values()))


@pytest.mark.parametrize("count", [4097, 1_000_000])
def test_places_and_neighbours_say_nothing_of_values(count):
    values = np.array([hashing.permuted(hashing.digest(n), count, np.arange(256)) for n in range(400)])
    bins = values * 16 // count
    assert chi_square_is_plausible(np.bincount(bins[:, 0], minlength=16))
    for distance in (1, 65):
        assert chi_square_is_plausible(np.bincount((bins[:, :-distance] * 16 + bins[:, distance:]).ravel()))
        steps = (values[:, distance:] - values[:, :-distance]) % count
        assert chi_square_is_plausible(np.bincount(steps.ravel() % 65))
