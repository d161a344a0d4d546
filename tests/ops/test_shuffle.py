import tracemalloc
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import pytest

import aiorecords as ar
from aiorecords.values.items import Columns
from tests.support.pipelines import check_random_pipeline, lists
from tests.support.shards import write_shards


def test_small_buffer_is_seeded():
    check_random_pipeline(lambda: ar.range(25).shuffle(4, seed=1))


def test_buffer_larger_than_the_input_is_seeded():
    check_random_pipeline(lambda: ar.range(12).shuffle(10**12, seed=1))


def test_repeated_objects_are_seeded():
    check_random_pipeline(lambda: ar.range(20).map(str).shuffle(5, seed=1).repeat(2))


def test_elements_may_change_their_form():
    check_random_pipeline(lambda: ar.range(8).concatenate(ar.from_items(list("abcdef"))).shuffle(5, seed=1))


def test_nested_arrays_are_seeded():
    check_random_pipeline(
        lambda: ar.from_arrays((np.arange(40).reshape(20, 2), list("ab" * 10))).shuffle(3, seed=1).batch(3)
    )


def test_each_iteration_is_the_next_epoch():
    dataset = ar.range(100).shuffle(100, seed=1)
    first, second = list(dataset), list(dataset)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(100))
    assert list(ar.range(100).shuffle(100, seed=1).repeat(2)) == first + second
    assert list(dataset.iterator(epoch=0)) == first
    assert list(dataset) == second


def test_dataset_derived_anew_in_each_epoch_still_reshuffles():
    dataset = ar.range(50).shuffle(50, seed=1)
    assert lists(dataset.batch(50)) != lists(dataset.batch(50))


def test_nearby_seeds_and_epochs_share_no_order():
    orders = {tuple(ar.range(20).shuffle(20, seed=s).iterator(epoch=e)) for s in range(4) for e in range(4)}
    assert len(orders) == 16


def test_unseeded_shuffles_differ():
    assert list(ar.range(50).shuffle(50)) != list(ar.range(50).shuffle(50))


def test_order_is_the_same_for_records_arrays_and_objects(tmp_path):
    paths, (records,) = write_shards(tmp_path, [3000])
    order = list(ar.range(3000).shuffle(50, seed=3))
    assert list(ar.range(3000).map(int).shuffle(50, seed=3)) == order
    assert list(ar.read_tfrecord(paths).shuffle(50, seed=3)) == [records[n] for n in order]


def test_every_permutation_is_about_as_likely():
    counts = Counter(map(tuple, lists(ar.range(3).shuffle(3, seed=0).repeat(900).batch(3))))
    assert len(counts) == 6
    assert sum((count - 150) ** 2 / 150 for count in counts.values()) < 20.5  # chi-squared, 5 degrees, p = 0.001


def test_split_after_a_fixed_shuffle_never_meets():
    dataset = ar.range(100).shuffle(100, reshuffle_each_iteration=False)
    with warnings.catch_warnings(action="error"):
        train, test = dataset.take(80), dataset.skip(80)
    seen = [{x for _ in range(3) for x in side} for side in (train, test)]
    assert list(map(len, seen)) == [80, 20]
    assert not seen[0] & seen[1]


def test_split_after_a_changing_shuffle_warns():
    with pytest.warns(UserWarning, match="reshuffle_each_iteration=False"):
        ar.range(100).shuffle(100, seed=1).skip(80)


def test_arrays_are_shuffled_and_batched_without_becoming_elements():
    numbers = np.arange(100_000)
    dataset = ar.from_arrays({"n": numbers, "row": np.stack([numbers, -numbers], 1)}).shuffle(999, seed=1).batch(512)
    with mock.patch.object(Columns, "tolist", side_effect=AssertionError):
        batches = list(dataset)
    assert all((batch["row"][:, 1] == -batch["n"]).all() for batch in batches)
    assert (np.sort(np.concatenate([batch["n"] for batch in batches])) == numbers).all()


def test_huge_buffer_takes_only_the_memory_of_its_elements():
    tracemalloc.start()
    try:
        assert len(list(ar.range(10).shuffle(10**12))) == 10
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
