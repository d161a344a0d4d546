"""States of every reader and operator, each taken at several steps."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

import aiorecords as ar

from .data import FEATURES, ID, RECORD_BYTES, STEPS, id_of, ids, plain, records

MEMORY_BYTES = 1 << 20
"""For the run that takes the states: small, so that they lie in many different chunks."""


class Case(NamedTuple):
    build: Callable
    resume_with: Callable | None = None
    """The pipeline that loads the states, if it is another."""
    after: tuple[Callable, ...] = ()
    """Pipelines that first make two steps each, and pass their state on."""
    is_seeded: bool = True


def fail_at_13(number):
    if number == 13:
        raise ZeroDivisionError
    return number


async def double(number):
    return 2 * number


def count_up(stop):
    yield from range(stop)


async def count_up_async():
    for number in range(20):
        yield number


def jitter(number, rng):
    return number, int(rng.integers(1000))


def tokens(source):
    return source.map(lambda number: np.arange(number % 7 + 1) + number)


def buckets(source, **options):
    return tokens(source).bucket_by_sequence_length(len, [3, 8], [4, 3, 2], **options)


def groups(source):
    return source.group_by_window(lambda number: number % 3, lambda _, window: window.batch(4), 4)


def fixed(**options):
    return ar.read_fixed("data/fixed-*", RECORD_BYTES, 4, 3, **options)


def shuffled_globally(rank, world_size, even=False, seed=7):
    return records("indexed", global_shuffle=True, seed=seed).partition(rank, world_size, even)


def training_job(rank, world_size, even=True, seed=7):
    batches = shuffled_globally(rank, world_size, even, seed).batch(2).parse_example(ID)
    return batches.random_map(jitter, seed=1).repeat(3).prefetch(2)


def batches_across_epochs(rank, world_size):
    return shuffled_globally(rank, world_size).repeat(3).map(id_of).batch(3)


SEEDED = {
    **{f"tfrecord {kind}": partial(records, kind) for kind in ("none", "indexed", "gzip", "zlib", "zstd")},
    "tfrecord cycled": lambda: records(cycle_length=2, block_length=3, shuffle_files=True, seed=1),
    "tfrecord with options": lambda: records("gzip", compression="gzip", max_record_bytes=1 << 20),
    "tfrecord skipping": lambda: records("corrupt", on_error="skip", max_skips=5),
    "global shuffle": lambda: records("indexed", global_shuffle=True, seed=1),
    "text": lambda: ar.read_text("data/lines-?.txt", skip_lines=1, cycle_length=3),
    "text gzip": lambda: ar.read_text("data/lines-*.gz"),
    "text utf-16": lambda: ar.read_text("data/utf16-*.txt"),
    "text latin-1": lambda: ar.read_text("data/latin-*", encoding="latin-1"),
    "csv": lambda: ar.read_csv("data/rows-?.csv"),
    "csv gzip": lambda: ar.read_csv("data/rows-*.gz", {"id": int, "price": 0.0, ...: None}).batch(4),
    "csv utf-16": lambda: ar.read_csv("data/utf16-*.csv", [int, str], select_cols=[0, 2], header=True),
    "csv inferred dialect": lambda: ar.read_csv("data/german-*", cycle_length=2),
    "csv given dialect": lambda: ar.read_csv("data/german-*", delimiter=";", decimal=",", skip_lines=1, na_values="-"),
    "fixed": fixed,
    "fixed with hops": lambda: fixed(hop_bytes=RECORD_BYTES // 2),
    "read_files": lambda: ar.read_files("data/lines-*", shuffle_files=True, seed=1),
    "read_files of a dataset": lambda: ar.read_files(ar.list_files("data/rows-*", shuffle=False)),
    "list_files": lambda: ar.list_files("data/*.tfrecord", seed=1),
    "range": lambda: ar.range(5, 100_000, 2).batch(4000).map(np.sum),
    "from_arrays": lambda: ar.from_arrays({"x": np.arange(40).reshape(20, 2), "y": np.arange(20.0)}),
    "from_items": lambda: ar.from_items(["a", b"b", 3, (4, 5), {"six": None}]),
    "from_generator": lambda: ar.from_generator(count_up, args=[20]),
    "from_generator async": lambda: ar.from_generator(count_up_async),
    "zip": lambda: ar.zip(ids(), ar.range(40).shuffle(8, seed=1)),
    "zip of a dict": lambda: ar.zip({"a": ids(), "b": (ar.range(50), ids("zstd").skip(2))}),
    "mix": lambda: ar.mix([ids(), ar.range(100, 110), ar.range(3)], [3, 1, 0], seed=1),
    "mix of an unknown and an endless length": lambda: (
        ar.mix([ar.from_items([[100, 101]]).filter(bool), ar.from_items([[1, 2], [3, 4]]).repeat()], seed=0)
        .take(12)
        .unbatch()
        .partition(0, 2)
    ),
    "mix until one ends": lambda: ar.mix([ids().repeat(), ar.range(100, 110)], seed=2, stop_on_empty_dataset=True),
    "map on threads": lambda: records().map(id_of, threads=2),
    "map async": lambda: ids().map(double, concurrency=3),
    "random_map": lambda: ids().random_map(jitter, seed=1),
    "filter": lambda: ids().filter(lambda number: number % 3),
    "flat_map": lambda: ids().flat_map(lambda number: [number] * (number % 3)),
    "interleave": lambda: ids().take(9).interleave(lambda number: ar.range(number).shuffle(4, seed=1), 3, 2),
    "interleave of readers": lambda: ar.list_files("data/none-*", seed=1).interleave(ar.read_tfrecord, 2, 3),
    "enumerate": lambda: ids().enumerate(5),
    "scan of numbers": lambda: ids().scan((0, 0.5), lambda state, n: ((state[0] + n, state[1] * 2), state)),
    "scan of numpy": lambda: ids().scan(np.int32(0), lambda state, n: (state + np.int32(n), state)),
    "scan of a string": lambda: ids().scan("", lambda state, n: (state + str(n), state)),
    "apply": lambda: ids().apply(lambda dataset: dataset.skip(1)),
    "ignore_errors": lambda: ids("corrupt").map(fail_at_13).ignore_errors(max_skips=9).batch(4),
    "parse_example": lambda: records().parse_example(FEATURES),
    "parse_example of batches": lambda: records().batch(4).parse_example(),
    "parse_sequence_example": lambda: records("sequences").batch(3).parse_sequence_example(ID, STEPS),
    "batch": lambda: ids().batch(2, drop_remainder=True).batch(3),
    "padded_batch": lambda: tokens(ids()).padded_batch(4, [9], -1),
    "unbatch": lambda: ids().batch(5).unbatch(),
    "buckets": lambda: buckets(ids()),
    "buckets padded to boundaries": lambda: buckets(ids(), pad_to_bucket_boundary=True, drop_remainder=True),
    "groups": lambda: groups(ids()),
    "groups of varying size": lambda: ids().group_by_window(lambda n: n % 3, lambda _, w: w, None, lambda k: k + 2),
    "window": lambda: ids().window(3, shift=2, stride=2),
    "window flattened": lambda: ids().window(4, drop_remainder=True).flat_map(lambda window: window.batch(4)),
    "shuffle": lambda: records().shuffle(8, seed=1),
    "shuffle of everything": lambda: ids().shuffle(100, seed=1).batch(4),
    "shuffle fixed": lambda: ids().shuffle(8, reshuffle_each_iteration=False),
    "repeat": lambda: ids(shuffle_files=True, seed=1).repeat().take(110),
    "repeat nested": lambda: ar.range(7).shuffle(4, seed=1).repeat(2).batch(3).repeat(3),
    "skip and take": lambda: ids().skip(9).take(30),
    "take_while": lambda: ids().take_while(lambda number: number < 30),
    "concatenate": lambda: ar.range(9).concatenate(ids()).concatenate(ar.range(12).shuffle(4, seed=1)),
    "prefetch and progress": lambda: ids().prefetch(3).progress("Reading").prefetch(),
    "cache": lambda: ids().cache().repeat(2),
    "cache on disk": lambda: records().batch(4).parse_example(ID).cache("cache").shuffle(3, seed=1),
    "shard": lambda: ids().shuffle(8).shard(3, 1),
    **{
        f"partition {even=} of {name}": lambda build=build, even=even: build().partition(1, 2, even)
        for even in (False, True, "pad")
        for name, build in {
            "tfrecord": lambda: records(shuffle_files=True, seed=1, cycle_length=2),
            "indexed": lambda: ids("indexed").shuffle(4, seed=1).random_map(jitter, seed=1),
            "global shuffle": lambda: records("indexed", global_shuffle=True),
            "text": lambda: ar.read_text("data/lines-2.txt"),
            "fixed": lambda: ar.read_fixed("data/fixed-2.bin", RECORD_BYTES, 4, 3),
            "csv": lambda: ar.read_csv("data/rows-*.gz"),
            "read_files": lambda: ar.read_files("data/rows-*"),
            "memory": lambda: ar.mix([ar.range(21), ar.from_arrays(np.arange(9.0))]).repeat(2),
            "batches": lambda: ids().batch(2),
        }.items()
    },
    "partition twice": lambda: records().partition(0, 2).partition(1, 2),
}
UNSEEDED = {
    "shuffle": lambda: ids(shuffle_files=True).shuffle(8).random_map(jitter).repeat(2),
    "mix": lambda: ar.mix([ids(), ar.list_files("data/*.csv")]),
    "global shuffle": lambda: records("indexed", global_shuffle=True),
    "inner shuffle": lambda: ar.range(4, 9).interleave(lambda number: ar.range(number).shuffle(4), 2),
}
HOLDING = {
    "batch": lambda source: source.batch(5),
    "shuffle": lambda source: source.shuffle(6, seed=1).batch(4).repeat(2),
    "buckets": buckets,
    "groups": groups,
    "window": lambda source: source.window(4, 2),
    "mix": lambda source: ar.mix([source.batch(5), ar.range(3)], seed=1),
    "zip": lambda source: ar.zip(ar.range(50), ar.range(2).concatenate(source.batch(5))),
    "interleave": lambda source: ar.range(2).interleave(lambda number: source.batch(5) if number else [0] * 9, 2),
    "cache": lambda source: source.batch(5).cache(),
}
CASES = {
    **{name: Case(build) for name, build in SEEDED.items()},
    **{f"unseeded {name}": Case(build, is_seeded=False) for name, build in UNSEEDED.items()},
    **{
        f"{name} flushed by an error": Case(
            lambda hold=hold: hold(ids().map(fail_at_13)), lambda hold=hold: hold(ids().map(int))
        )
        for name, hold in HOLDING.items()
    },
    "resumed with workers": Case(lambda: ar.range(3).map(abs), lambda: ar.range(3).map(abs, workers=1)),
    "skipping turned on": Case(lambda: ids("corrupt").batch(4), lambda: ids("corrupt", on_error="skip").batch(4)),
    "skipping turned on in a partition": Case(
        lambda: records("corrupt").partition(0, 2), lambda: records("corrupt", on_error="skip").partition(0, 2)
    ),
    "another rank": Case(partial(training_job, 0, 3), partial(training_job, 2, 3)),
    "fewer ranks": Case(partial(training_job, 2, 3), partial(training_job, 1, 2)),
    "more ranks, padded": Case(partial(training_job, 0, 2, "pad"), partial(training_job, 4, 5, "pad")),
    "more ranks, unseeded": Case(partial(training_job, 0, 2, seed=None), partial(training_job, 1, 3, seed=None)),
    "more ranks, uneven": Case(partial(batches_across_epochs, 1, 2), partial(batches_across_epochs, 2, 3)),
    "ranks changed before": Case(partial(training_job, 1, 2), after=(partial(training_job, 0, 3),)),
    "ranks changed twice": Case(
        partial(training_job, 1, 2), partial(training_job, 3, 4), (partial(training_job, 0, 3),)
    ),
    "ranks changed three times": Case(
        partial(batches_across_epochs, 1, 2),
        partial(batches_across_epochs, 0, 3),
        (partial(batches_across_epochs, 0, 5), partial(batches_across_epochs, 3, 4)),
    ),
}


def run(dataset, state=None, **options):
    """The elements, ending with the name of any error; the state before each and at the end; and the stats."""
    elements = []
    with dataset.iterator(state, **options) as iterator:
        states = [iterator.state_dict()]
        try:
            for element in iterator:
                elements.append(plain(element))
                states.append(iterator.state_dict())
        except (ZeroDivisionError, ar.CorruptRecordError) as error:
            elements.append(type(error).__name__)
        return elements, [*states, iterator.state_dict()], iterator.stats()


def outline(dataset, states, stats):
    try:
        length = len(dataset)
    except TypeError:
        length = None
    return {
        "repr": repr(dataset),
        "len": length,
        "pipeline": states[0]["pipeline"],
        "state keys": [sorted(state) for state in states],
        "stages": [stage.name for stage in stats.stages],
        "stats keys": [list(stats.to_dict()), list(stats.to_dict()["stages"][0])],
    }


def store(name):
    for folder in ("cache", "user-cache"):  # What is found there would save stages.
        shutil.rmtree(folder, ignore_errors=True)
    case, start = CASES[name], None
    for build in case.after:
        with build().iterator(start) as iterator:
            list(islice(iterator, 2))
            start = iterator.state_dict()
    dataset = case.build()
    elements, states, stats = run(dataset, start, memory_bytes=MEMORY_BYTES)
    next_epoch = run(dataset)[0]
    last = len(states) - 1
    steps = sorted({0, 1, last // 3, 2 * last // 3, last - 1, last})
    stored = {"states": {step: json.dumps(states[step]) for step in steps}, "outline": outline(dataset, states, stats)}
    if case.is_seeded:
        stored["epochs"] = [elements, next_epoch]
    if case.resume_with:
        return stored, load(name, stored)
    return stored, {step: elements[step:] for step in steps} | {"next epoch": next_epoch}


def load(name, stored):
    rests = {}
    for step, state in stored["states"].items():
        dataset = (CASES[name].resume_with or CASES[name].build)()
        rests[step] = run(dataset, json.loads(state))[0]
    return rests | {"next epoch": run(dataset)[0]}
