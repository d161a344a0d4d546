import random
import threading
import time

import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline, until_error
from tests.support.shards import interleaved, serve_folder, write_shards
from tests.support.tfrecords import flipped


@pytest.mark.parametrize("seed", range(20))
def test_files_take_turns_as_in_tf_data(tmp_path, seed):
    rng = random.Random(seed)
    counts = [rng.choice([0, 1, 2, 6, 40, 300]) for _ in range(rng.randint(1, 9))]
    paths, records = write_shards(
        tmp_path, counts, padding=rng.choice([0, 2000]), compression=rng.choice(["none", "zstd"])
    )
    cycle_length, block_length = rng.choice([1, 2, 3, 16]), rng.choice([1, 2, 3, 100])
    dataset = ar.read_tfrecord(paths, cycle_length=cycle_length, block_length=block_length)
    for memory_bytes in (1 << 20, 1 << 28):
        assert list(dataset.iterator(memory_bytes=memory_bytes)) == interleaved(records, cycle_length, block_length)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_reader_resumes_exactly(tmp_path, compression):
    paths, records = write_shards(tmp_path, [4, 0, 9, 1, 5], padding=30_000, compression=compression)
    check_pipeline(lambda: ar.read_tfrecord(paths, cycle_length=3, block_length=2), interleaved(records, 3, 2))


def test_reader_resumes_in_any_block_of_any_shard(tmp_path):
    paths, records = write_shards(tmp_path, [9, 25, 14], padding=25_000)
    dataset, expected = ar.read_tfrecord(paths, cycle_length=2), interleaved(records, 2, 1)
    with dataset.iterator(memory_bytes=1 << 20) as elements:
        states = [elements.state_dict() for _ in elements]
    for step, state in enumerate(states, 1):
        assert list(dataset.iterator(state)) == expected[step:]


def test_shuffled_files_come_whole_in_another_order_each_epoch(tmp_path):
    paths, records = write_shards(tmp_path, [2] * 12)
    dataset = ar.read_tfrecord(paths, shuffle_files=True, seed=1).batch(2).map(list)
    first, second = list(dataset), list(dataset)
    assert records != first != second
    assert sorted(first) == sorted(second) == sorted(records)


def test_shards_are_fetched_together_even_one_at_a_time(tmp_path):
    paths, records = write_shards(tmp_path, [3] * 40)
    barrier = threading.Barrier(40, timeout=30)
    with serve_folder(tmp_path) as server:
        server.before_reply = lambda name, start: barrier.wait() and None
        assert list(ar.read_tfrecord(server.urls(paths))) == interleaved(records, 1, 1)
        assert len(server.ranges) == 40


def test_ranges_of_one_shard_are_fetched_together(tmp_path):
    paths, (records,) = write_shards(tmp_path, [120], padding=100_000)
    barrier, places = threading.Barrier(3, timeout=30), threading.Semaphore(3)

    def hold_three_ranges(name, start):
        if start and places.acquire(blocking=False):
            barrier.wait()

    with serve_folder(tmp_path) as server:
        server.before_reply = hold_three_ranges
        assert list(ar.read_tfrecord(server.urls(paths), storage_options={"hedge_seconds": 1000})) == records
        assert not barrier.broken
        assert server.bytes_sent == paths[0].stat().st_size


def test_shard_that_answers_first_does_not_take_the_budget_from_an_earlier_one(tmp_path):
    paths, _ = write_shards(tmp_path, [80] * 3, padding=100_000)
    others_answered = threading.Semaphore(0)

    def first_shard_last(name, start):
        if not start and name == paths[0].name:
            assert others_answered.acquire(timeout=30) and others_answered.acquire(timeout=30)
            time.sleep(0.05)
        elif not start:
            others_answered.release()

    with serve_folder(tmp_path) as server:
        server.before_reply = first_shard_last
        next(ar.read_tfrecord(server.urls(paths)).iterator(memory_bytes=16 << 20))
        assert [start for _, start, _ in server.ranges[:3]] == [0, 0, 0]


@pytest.mark.parametrize("cycle_length", [1, 4])
def test_prefetching_stays_inside_the_budget(tmp_path, cycle_length):
    paths, _ = write_shards(tmp_path, [500] * 4, padding=10_000)
    with serve_folder(tmp_path) as server:
        dataset = ar.read_tfrecord(server.urls(paths), cycle_length=cycle_length)
        with dataset.iterator(memory_bytes=4 << 20) as records:
            ahead = [server.bytes_sent - 10_000 * number for number, _ in enumerate(records)]
    assert max(ahead) < 4 << 20
    assert records.stats().peak_memory_bytes > 1 << 20


def test_resume_reads_again_only_what_the_buffers_held(tmp_path):
    paths, _ = write_shards(tmp_path, [2000] * 2, padding=5000)
    with serve_folder(tmp_path) as server:
        dataset = ar.read_tfrecord(server.urls(paths), cycle_length=2).shuffle(20, seed=1).batch(100)
        with dataset.iterator(memory_bytes=4 << 20) as batches:
            state = [batches.state_dict() for _ in batches][-3]
        server.ranges.clear()
        assert len(list(dataset.iterator(state))) == 2
        assert server.bytes_sent < 4 << 20


def test_unordered_reader_overtakes_a_slow_shard(tmp_path):
    paths, records = write_shards(tmp_path, [5] * 20)
    passed = threading.Event()
    with serve_folder(tmp_path) as server:
        server.before_reply = lambda name, start: passed.wait(30) and None if name == paths[0].name else None
        with ar.read_tfrecord(server.urls(paths), ordered=False).iterator() as elements:
            first = [next(elements) for _ in range(95)]
            passed.set()
            assert sorted(first) == sorted(interleaved(records[1:], 1, 1))
            assert list(elements) == records[0]
            with pytest.raises(ar.CheckpointError, match="ordered=False"):
                elements.state_dict()


@pytest.mark.parametrize("workers", [0, 1])
def test_corruption_in_one_of_several_files_comes_in_its_turn(tmp_path, workers):
    paths, records = write_shards(tmp_path, [9] * 4)
    paths[2].write_bytes(flipped(paths[2].read_bytes(), 5 * 20 + 13))
    dataset = ar.read_tfrecord(paths, cycle_length=4).map(bytes, workers=workers).batch(4)
    batches, error = until_error(dataset, ar.CorruptRecordError)
    assert [record for batch in batches for record in batch] == interleaved(records, 4, 1)[:22]
    assert (error.url, error.record, error.offset) == (str(paths[2]), 5, 100)


def test_parse_error_names_the_file_and_record_after_a_shuffle(tmp_path):
    with ar.TFRecordWriter(tmp_path / "data") as writer:
        for number in range(300):
            writer.write({"n": 0.5 if number == 123 else number})
    dataset = ar.read_tfrecord(tmp_path / "data").shuffle(50, seed=1).batch(8)
    _, error = until_error(dataset.parse_example({"n": ar.FixedLenFeature((), "int64")}), ar.ParseError)
    assert (error.url, error.record) == (str(tmp_path / "data"), 123)


def test_list_of_a_dataset_asks_for_nothing_but_its_shards(tmp_path):
    paths, _ = write_shards(tmp_path, [3, 3], index=True)
    with serve_folder(tmp_path) as server:
        dataset = ar.read_tfrecord(server.urls(paths))
        assert len(list(dataset)) == 6
        assert sorted(name for name, _, _ in server.ranges) == [path.name for path in paths]
        assert len(dataset.batch(4)) == 2
