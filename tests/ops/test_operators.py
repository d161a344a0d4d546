"""Every operator through the shared check, against the result worked out in plain Python."""

import asyncio
import dataclasses
import itertools
import random
from collections import Counter, namedtuple

import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline, plain
from tests.support.shards import interleaved, write_shards

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Sample:
    pixels: object
    name: object


def ints(*rows):
    return [np.array(row, np.int64) for row in rows]


def objects(*values):
    return np.array(values, object)


async def double_later(x):
    await asyncio.sleep(0)
    return 2 * x


async def is_odd_later(x):
    return x % 2


async def count_later():
    for number in range(5):
        await asyncio.sleep(0)
        yield number


def sequences():
    return ar.from_items([np.arange(1, n + 1) for n in (1, 4, 2, 5, 3, 1, 6)])


def fail_on_thirds(x):
    return x + 0 // (x % 3)


CASES = {
    "range": (lambda: ar.range(9, -3, -2), range(9, -3, -2)),
    "empty": (lambda: ar.range(0).shuffle(3).batch(2).repeat(), []),
    "from_items": (lambda: ar.from_items([None, "a", b"b", (1, [2])]), [None, "a", b"b", (1, [2])]),
    "from_arrays": (
        lambda: ar.from_arrays({"x": np.arange(4).reshape(2, 2), "s": [b"a\0", b""]}),
        [{"x": np.array([0, 1]), "s": b"a\0"}, {"x": np.array([2, 3]), "s": b""}],
    ),
    "from_generator": (lambda: ar.from_generator(range, args=(5,)), range(5)),
    "from_async_generator": (lambda: ar.from_generator(count_later), range(5)),
    "map": (lambda: ar.range(6).map(lambda x: x + 1).map(str), "123456"),
    "map_threads": (lambda: ar.range(6).map(lambda x: -x, threads=3), range(0, -6, -1)),
    "map_async": (lambda: ar.range(6).map(double_later, concurrency=3), range(0, 12, 2)),
    "filter": (
        lambda: ar.range(20).filter(lambda x: x % 2).map(abs).filter(lambda x: x % 3),
        [1, 5, 7, 11, 13, 17, 19],
    ),
    "filter_async": (lambda: ar.range(6).filter(is_odd_later), [1, 3, 5]),
    "flat_map": (lambda: ar.range(4).flat_map(ar.range), [0, 0, 1, 0, 1, 2]),
    "flat_map_lists": (lambda: ar.range(3).flat_map(lambda n: [n] * n), [1, 2, 2]),
    "interleave": (
        lambda: ar.from_items([3, 0, 5, 1, 4]).interleave(lambda n: ar.range(10 * n, 11 * n), 3, 2),
        interleaved([range(10 * n, 11 * n) for n in (3, 0, 5, 1, 4)], 3, 2),
    ),
    "enumerate": (lambda: ar.range(3, 7).enumerate(10), enumerate(range(3, 7), 10)),
    "scan": (lambda: ar.range(7).scan(0, lambda total, x: (total + x, total + x)), itertools.accumulate(range(7))),
    "scan_arrays": (
        lambda: ar.range(4).scan({"n": np.zeros(1, np.int64)}, lambda s, x: (s, np.add(s["n"], x, out=s["n"]))),
        ints([0], [1], [3], [6]),
    ),
    "scan_text": (lambda: ar.range(4).scan("", lambda s, x: (s + str(x),) * 2), ["0", "01", "012", "0123"]),
    "apply": (lambda: ar.range(5).apply(lambda ds: ds.take(2)), [0, 1]),
    "ignore_errors": (lambda: ar.range(9).map(fail_on_thirds).map(abs).ignore_errors(), [1, 2, 4, 5, 7, 8]),
    "ignore_errors_after_zip": (
        lambda: ar.zip(
            ar.range(1, 9).map(fail_on_thirds).prefetch().map(abs), ar.range(8).map(lambda x: x + 0 // x)
        ).ignore_errors(),
        [(2, 1), (4, 3), (5, 4), (7, 6), (8, 7)],
    ),
    "other_byte_order": (lambda: ar.from_arrays(np.arange(5, dtype=">i8")).batch(2), ints([0, 1], [2, 3], [4])),
    "counter": (lambda: ar.range(-2, 2**63 - 1).prefetch(0).take(3), [-2, -1, 0]),
    "scan_counter": (lambda: ar.range(5).scan(Counter(), lambda seen, x: (seen, seen[x])), [0] * 5),
    "partition_endless": (lambda: ar.range(3).repeat().partition(3, 4, even=True).take(3), [0, 1, 2]),
    "partition_few_batches": (lambda: ar.from_items([[0, 1, 2, 3]]).unbatch().partition(1, 2), [1, 3]),
    "batch": (lambda: ar.range(7).batch(3), ints([0, 1, 2], [3, 4, 5], [6])),
    "batch_drop_remainder": (lambda: ar.range(7).batch(3, True), ints([0, 1, 2], [3, 4, 5])),
    "batch_twice": (lambda: ar.range(6).batch(2).batch(2), ints([[0, 1], [2, 3]], [[4, 5]])),
    "batch_nested": (
        lambda: ar.range(2).map(lambda x: Pair(Sample(np.full(2, x, np.uint8), "n\0"), {"b": (b"\0", x / 2)})).batch(2),
        [
            Pair(
                Sample(np.array([[0, 0], [1, 1]], np.uint8), objects("n\0", "n\0")),
                {"b": (objects(b"\0", b"\0"), np.array([0, 0.5]))},
            )
        ],
    ),
    "padded_batch": (lambda: sequences().take(3).padded_batch(2), ints([[1, 0, 0, 0], [1, 2, 3, 4]], [[1, 2]])),
    "padded_batch_shapes": (
        lambda: ar.from_items([{"t": [1], "n": 1}, {"t": [], "n": 0}]).padded_batch(2, {"t": [3]}, {"t": -1}),
        [{"t": np.array([[1, -1, -1], [-1, -1, -1]]), "n": np.array([1, 0])}],
    ),
    "bucket_by_sequence_length": (
        lambda: sequences().bucket_by_sequence_length(len, [3], [2, 3]).map(np.shape),
        [(2, 2), (3, 5), (1, 1), (1, 6)],
    ),
    "group_by_window": (
        lambda: ar.range(9).group_by_window(lambda x: -x % 3, lambda _, window: window.batch(2), 2),
        ints([0, 3], [1, 4], [2, 5], [6], [8], [7]),
    ),
    "unbatch": (lambda: ar.range(5).batch(2).unbatch(), np.arange(5)),
    "unbatch_long": (
        lambda: ar.from_items([(np.arange(33),), (np.arange(2),)]).unbatch(),
        [(np.int64(n),) for n in [*range(33), 0, 1]],
    ),
    "window": (
        lambda: ar.range(7).window(3, 2, 2).flat_map(lambda window: window.batch(3)),
        ints([0, 2, 4], [2, 4, 6], [4, 6], [6]),
    ),
    "window_gaps": (lambda: ar.range(9).window(2, 4, drop_remainder=True).map(list), [[0, 1], [4, 5]]),
    "repeat": (lambda: ar.range(3).repeat(2), [0, 1, 2] * 2),
    "repeat_for_ever": (lambda: ar.range(2).repeat().skip(3).take(4), [1, 0, 1, 0]),
    "take_and_skip": (lambda: ar.range(10**15).skip(10**14).take(3), range(10**14, 10**14 + 3)),
    "skip_past_take_while": (lambda: ar.from_items([1, 0, 1, 1]).take_while(bool).skip(2), []),
    "take_while": (lambda: ar.range(10).take_while(lambda x: x < 4), range(4)),
    "concatenate": (
        lambda: ar.range(2).concatenate(ar.range(0)).concatenate(ar.from_items(["a", "b"])),
        [0, 1, "a", "b"],
    ),
    "shard": (lambda: ar.range(11).shard(3, 1), [1, 4, 7, 10]),
    "partition_even": (lambda: ar.range(11).partition(1, 3, even=True), [1, 4, 7]),
    "partition_pad": (lambda: ar.range(10).partition(2, 3, even="pad"), [2, 5, 8, 9]),
    "prefetch": (lambda: ar.range(5).prefetch(2).prefetch(), range(5)),
    "zip": (lambda: ar.zip(ar.range(3), ar.range(9).filter(lambda x: x % 2)), [(0, 1), (1, 3), (2, 5)]),
    "zip_dict": (lambda: ar.zip({"a": ar.range(2), "b": ar.range(5, 9)}), [{"a": 0, "b": 5}, {"a": 1, "b": 6}]),
}

RANDOM_CASES = {
    "shuffle": lambda: ar.range(25).shuffle(4, seed=1),
    "shuffle_all": lambda: ar.range(12).shuffle(10**12, seed=1),
    "shuffle_objects": lambda: ar.range(20).map(str).shuffle(5, seed=1).repeat(2),
    "shuffle_changing_form": lambda: ar.range(8).concatenate(ar.from_items(list("abcdef"))).shuffle(5, seed=1),
    "shuffle_arrays": lambda: (
        ar.from_arrays((np.arange(40).reshape(20, 2), list("ab" * 10))).shuffle(3, seed=1).batch(3)
    ),
    "random_map": lambda: ar.range(6).random_map(lambda x, rng: x + rng.random(), seed=1).repeat(2),
    "mix": lambda: ar.mix([ar.range(9), ar.range(20, 24), ar.range(-5, 0)], [3, 1, 0], seed=1),
    "mix_stopping": lambda: ar.mix([ar.range(20), ar.from_items(list("abc"))], seed=1, stop_on_empty_dataset=True),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_gives_its_result_however_it_is_run(name):
    build, expected = CASES[name]
    check_pipeline(build, list(expected))


@pytest.mark.parametrize("name", RANDOM_CASES)
def test_seeded_operator_repeats_itself_and_differs_by_epoch(name):
    build = RANDOM_CASES[name]
    assert check_pipeline(build, epoch=3) != list(map(plain, build()))


STEPS = [
    lambda ds, n: ds.map(lambda x: x),
    lambda ds, n: ds.map(lambda x: x, threads=2),
    lambda ds, n: ds.filter(lambda x: int(x) % (n + 1)),
    lambda ds, n: ds.shuffle(2 * n, seed=n),
    lambda ds, n: ds.batch(n).unbatch().map(int),
    lambda ds, n: ds.batch(n, drop_remainder=n > 2).map(lambda batch: int(batch.sum())),
    lambda ds, n: ds.repeat(2).take(24),
    lambda ds, n: ds.repeat().skip(n).take(20),
    lambda ds, n: ds.shard(2, n % 2),
    lambda ds, n: ds.partition(n % 2, 2, even=[False, True, "pad"][n % 3]),
    lambda ds, n: ds.enumerate().map(sum),
    lambda ds, n: ds.scan(0, lambda last, x: (x, last + x)),
    lambda ds, n: ds.take(8).interleave(lambda x: ar.range(x, x + x % 4).shuffle(2, seed=0), n, n % 2 + 1),
    lambda ds, n: ds.window(n, 2).flat_map(lambda window: window.take(2)),
    lambda ds, n: ds.group_by_window(lambda x: x % 3, lambda _, window: window, n),
    lambda ds, n: ds.random_map(lambda x, rng: x + int(rng.integers(9)), seed=n),
    lambda ds, n: ds.map(fail_on_thirds).ignore_errors(),
    lambda ds, n: ds.concatenate(ds.take(n)),
    lambda ds, n: ds.prefetch(n),
    lambda ds, n: ar.zip(ds, ar.range(100)).map(sum),
    lambda ds, n: ar.mix([ds, ar.range(n)], seed=n),
]


@pytest.mark.parametrize("seed", range(25))
def test_random_pipeline_gives_one_result_however_it_is_run(seed, tmp_path):
    paths, _ = write_shards(tmp_path, [5, 0, 7, 2])

    def build():
        rng = random.Random(seed)
        records = ar.read_tfrecord(paths, cycle_length=rng.randint(1, 3), shuffle_files=True, seed=seed)
        dataset = records.map(lambda record: int(record.replace(b":", b""))) if seed % 3 == 0 else ar.range(14)
        for step in rng.choices(STEPS, k=4):
            dataset = step(dataset, rng.randint(1, 4))
        return dataset

    check_pipeline(build, epoch=seed % 2)
