"""Operators against tf.data's: the same elements where nothing is shuffled, and the same statistics where it is."""

import random

import numpy as np
import pytest
import tensorflow as tf

import aiorecords as ar
from tests.support.shards import write_shards

TF = tf.data.Dataset
LENGTHS = [3, 1, 7, 4, 4, 9, 2, 6, 1, 5, 8]
TABLE = {"x": np.arange(24, dtype=np.float32).reshape(12, 2), "pair": (np.arange(12), [b"a\0", b"bc"] * 6)}


def our_sequences():
    return ar.from_items(LENGTHS).map(lambda n: np.arange(1, n + 1))


def their_sequences():
    return TF.from_tensor_slices(np.array(LENGTHS)).map(lambda n: tf.range(1, n + 1))


def length(sequence):
    return tf.shape(sequence)[0] if tf.is_tensor(sequence) else len(sequence)


# Each is given the library's `range`, and runs unchanged in both.
SAME_CODE = {
    "range": lambda numbers: numbers(20, -5, -3),
    "map and filter": lambda numbers: numbers(30).map(lambda x: x * x).filter(lambda x: x % 3 == 1),
    "flat_map": lambda numbers: numbers(6).flat_map(numbers),
    "enumerate": lambda numbers: numbers(5, 9).enumerate(3),
    "scan": lambda numbers: numbers(9).scan(np.int64(1), lambda state, x: (state * 2 + x, state)),
    "apply": lambda numbers: numbers(9).apply(lambda ds: ds.skip(2)),
    "batch": lambda numbers: numbers(10).batch(4),
    "drop_remainder": lambda numbers: numbers(10).batch(4, drop_remainder=True).batch(2),
    "batch across epochs": lambda numbers: numbers(5).repeat(3).batch(4),
    "unbatch": lambda numbers: numbers(10).batch(3).unbatch(),
    "take and skip": lambda numbers: numbers(7).repeat().skip(5).take(11).take(-1),
    "skip all": lambda numbers: numbers(7).skip(-1),
    "repeat none": lambda numbers: numbers(7).repeat(0),
    "repeat nothing": lambda numbers: numbers(0).repeat(),
    "take_while": lambda numbers: numbers(20).take_while(lambda x: x % 7 < 5),
    "concatenate": lambda numbers: numbers(3).concatenate(numbers(7, 9)).prefetch(2),
    "shard": lambda numbers: numbers(23).shard(5, 3),
    "cache": lambda numbers: numbers(6).cache().repeat(2),
    "group_by_window": lambda numbers: numbers(23).group_by_window(lambda x: -x % 4, lambda _, w: w.batch(9), 3),
    "window_size_func": lambda numbers: numbers(23).group_by_window(
        lambda x: x % 3, lambda _, window: window.batch(9), window_size_func=lambda key: key + 1
    ),
}

ON_SEQUENCES = {
    "padded_batch": lambda ds: ds.padded_batch(4),
    "padded shapes": lambda ds: ds.padded_batch(4, [10], np.int64(-1), drop_remainder=True),
    "buckets": lambda ds: ds.bucket_by_sequence_length(length, [3, 6], [3, 2, 3]),
    "buckets to boundary": lambda ds: ds.bucket_by_sequence_length(
        length, [5, 12], [4, 2, 1], pad_to_bucket_boundary=True, drop_remainder=True
    ),
}

PAIRS = {
    "from_arrays": (lambda: ar.from_arrays(TABLE).batch(5), lambda: TF.from_tensor_slices(TABLE).batch(5)),
    "from_generator": (
        lambda: ar.from_generator(range, args=(4,)),
        lambda: TF.from_generator(range, args=(4,), output_signature=tf.TensorSpec((), tf.int64)),
    ),
    "zip": (
        lambda: ar.zip({"a": ar.range(5), "b": (ar.range(3, 20).batch(2), ar.range(9))}),
        lambda: TF.zip({"a": TF.range(5), "b": (TF.range(3, 20).batch(2), TF.range(9))}),
    ),
    "window of dicts": (
        lambda: ar.from_arrays(TABLE).window(5).flat_map(lambda window: window["x"].batch(5)),
        lambda: TF.from_tensor_slices(TABLE).window(5).flat_map(lambda window: window["x"].batch(5)),
    ),
    "ignore_errors": (
        lambda: ar.from_items([b"1", b"x", b"3"]).map(int).ignore_errors(),
        lambda: (
            TF.from_tensor_slices([b"1", b"x", b"3"]).map(lambda s: tf.strings.to_number(s, tf.int64)).ignore_errors()
        ),
    ),
}


def values(elements):
    def comparable(leaf):
        return leaf if isinstance(leaf, bytes) else (np.asarray(leaf).dtype, np.shape(leaf), np.asarray(leaf).tolist())

    return [tf.nest.map_structure(comparable, element) for element in elements]


def assert_same(ours, theirs):
    assert values(ours) == values(theirs.as_numpy_iterator())


@pytest.mark.parametrize("name", SAME_CODE)
def test_same_code_gives_the_same_elements(name):
    assert_same(SAME_CODE[name](ar.range), SAME_CODE[name](TF.range))


@pytest.mark.parametrize("name", ON_SEQUENCES)
def test_padding_is_the_same(name):
    assert_same(ON_SEQUENCES[name](our_sequences()), ON_SEQUENCES[name](their_sequences()))


@pytest.mark.parametrize("name", PAIRS)
def test_counterpart_gives_the_same_elements(name):
    assert_same(*(build() for build in PAIRS[name]))


@pytest.mark.parametrize("seed", range(25))
def test_windows_are_the_same(seed):
    rng = random.Random(seed)
    count, arguments = rng.randrange(15), [rng.randint(1, 4) for _ in range(3)] + [rng.random() < 0.5]
    ours, theirs = (
        numbers(count).window(*arguments).flat_map(lambda w: w.batch(9)) for numbers in (ar.range, TF.range)
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize("seed", range(25))
def test_files_and_datasets_interleave_in_the_same_order(seed, tmp_path):
    rng = random.Random(seed)
    paths, _ = write_shards(tmp_path, [rng.choice([0, 1, 2, 4, 6, 30]) for _ in range(rng.randint(1, 8))])
    paths, turns = list(map(str, paths)), {"cycle_length": rng.randint(1, 5), "block_length": rng.randint(1, 4)}
    theirs = TF.from_tensor_slices(paths).interleave(tf.data.TFRecordDataset, **turns)
    assert_same(ar.read_tfrecord(paths, **turns), theirs)
    assert_same(ar.from_items(paths).interleave(ar.read_tfrecord, **turns), theirs)


def test_reduce_is_the_same():
    ours, theirs = (numbers(9).reduce(np.int64(1), lambda total, x: 3 * total + x) for numbers in (ar.range, TF.range))
    assert ours == theirs.numpy()


def landing_counts(numbers, buffer_size, count=12, epochs=3000):
    """How often each element lands in each place."""
    orders = np.concatenate(
        [np.asarray(b) for b in numbers(count).shuffle(buffer_size, seed=1).repeat(epochs).batch(9999)]
    )
    return np.bincount(orders * count + np.arange(len(orders)) % count, minlength=count * count)


def deviation(ours, theirs):
    """The chi-squared statistic of two samples, in standard deviations above what chance gives."""
    seen = ours + theirs > 0
    return (((ours - theirs)[seen] ** 2 / (ours + theirs)[seen]).sum() - seen.sum()) / np.sqrt(2 * seen.sum())


@pytest.mark.parametrize("buffer_size", [2, 5, 50])
def test_shuffle_moves_elements_as_tf_datas_does(buffer_size):
    theirs = landing_counts(TF.range, buffer_size)
    assert deviation(landing_counts(ar.range, buffer_size), theirs) < 4
    # The comparison is sharp enough to tell a buffer that is one off.
    assert deviation(landing_counts(ar.range, min(buffer_size, 11) - 1), theirs) > 4


def test_mix_draws_in_the_same_proportions():
    ours = ar.mix([ar.range(n, n + 1).repeat() for n in range(3)], [0.6, 0.3, 0.1], seed=1)
    theirs = TF.sample_from_datasets([TF.range(n, n + 1).repeat() for n in range(3)], [0.6, 0.3, 0.1], seed=1)
    assert deviation(*(np.bincount(next(iter(dataset.batch(20_000)))) for dataset in (ours, theirs))) < 4
