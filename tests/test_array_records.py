"""`read_array_record` and `ArrayRecordSource` keep the promises of every reader and source."""

import asyncio
import itertools
import json
import os
import pickle
import random
from pathlib import Path

import pytest

import aiorecords as ar
from tests.support.array_records import chunks_of, file_of, write_array_records
from tests.support.pipelines import check_pipeline, until_error
from tests.support.shards import interleaved, serve_folder, write_shards
from tests.support.tfds_folders import IDS, ids_of, write_folder
from tests.support.tfrecords import flipped

FIXTURES = Path(__file__).with_name("fixtures")


def shards(folder, counts, group_size=1, **options):
    paths, records = write_array_records(folder, counts, group_size, **options)
    return paths, list(itertools.chain(*records))


def shuffled(paths, **options):
    return ar.read_array_record(paths, global_shuffle=True, seed=1, **options)


def test_it_resumes_at_every_step(tmp_path):
    paths, records = write_array_records(tmp_path, [3, 0, 4], 3)
    check_pipeline(lambda: ar.read_array_record(paths), itertools.chain(*records), sizes=(2,))
    check_pipeline(lambda: ar.read_array_record(paths, cycle_length=2), interleaved(records, 2, 1), sizes=(2,))
    check_pipeline(lambda: shuffled(paths), sizes=(2,))
    ranks = [
        check_pipeline(
            lambda at=rank: ar.read_array_record(paths, shuffle_files=True, seed=3).partition(at, 2), sizes=()
        )
        for rank in range(2)
    ]
    assert all(ranks) and sorted(value for _, value in itertools.chain(*ranks)) == sorted(itertools.chain(*records))


def stored_pipelines():
    paths, _ = shards(Path(), [5, 6], 2)
    names = [path.name for path in paths]
    for name in names:
        os.utime(name, (1, 1))
    return {"in order": ar.read_array_record(names, cycle_length=2), "shuffled": shuffled(names).partition(1, 2)}


def test_stored_checkpoints_still_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = json.loads((FIXTURES / "states/array-record.json").read_text())
    for name, dataset in stored_pipelines().items():
        rest = [record.decode() for record in dataset.iterator(stored[name]["state"], check_files=False)]
        assert rest == stored[name]["rest"] != []


@pytest.mark.parametrize("global_shuffle", [False, True])
def test_records_reach_the_parser_with_their_origin(tmp_path, global_shuffle):
    examples = [ar.encode_example({"id": number}) for number in range(5)]
    file, offsets = file_of(chunks_of([*examples, b"\xff"], 4))
    (tmp_path / "a").write_bytes(file)
    dataset = ar.read_array_record(tmp_path, global_shuffle=global_shuffle)
    dataset = dataset.parse_example({"id": ar.FixedLenFeature((), "int64")})
    assert sorted(row["id"] for row in dataset.ignore_errors()) == [0, 1, 2, 3, 4]
    with pytest.raises(ar.ParseError, match=f"a: record 5 at byte {offsets[1]}"):
        list(dataset)


@pytest.mark.parametrize("group_size", [1, 7])
def test_the_global_shuffle_has_the_order_of_tfrecords_in_any_budget_and_store(tmp_path, group_size):
    (other := tmp_path / "other").mkdir()
    paths, _ = shards(tmp_path, [15, 0, 1, 20], group_size, codec="uncompressed", padding=15_000)
    twins, _ = write_shards(other, [15, 0, 1, 20], padding=15_000, index=True)
    expected = list(ar.read_tfrecord(twins, global_shuffle=True, seed=1).repeat(2))
    assert len(shuffled(paths)) == 36
    with serve_folder(tmp_path) as server:
        for where in (paths, server.urls(paths)):
            assert list(shuffled(where).repeat(2).iterator(memory_bytes=1 << 20)) == expected


@pytest.mark.parametrize("group_size", [1, 4])
def test_a_global_shuffle_resumes_on_another_number_of_ranks(tmp_path, group_size):
    paths, records = shards(tmp_path, [13, 17], group_size)
    found = []
    for rank in range(3):
        with shuffled(paths).partition(rank, 3).iterator() as iterator:
            found += itertools.islice(iterator, 4)
            state = iterator.state_dict()
    found += [record for rank in range(2) for record in shuffled(paths).partition(rank, 2).iterator(state)]
    assert sorted(found) == sorted(records)


def test_a_corrupt_group_is_raised_in_its_records_places_or_skipped(tmp_path):
    records = [b"%d" % number for number in range(12)]
    file, offsets = file_of(chunks_of(records, 3))
    (path := tmp_path / "a").write_bytes(file)
    order, lost = list(shuffled(path)), records[3:6]
    path.write_bytes(flipped(file, offsets[1] + 45))
    before, error = until_error(shuffled(path), ar.CorruptRecordError)
    first = min(map(order.index, lost))
    assert (before, error.url, error.record, error.offset) == (order[:first], str(path), int(order[first]), offsets[1])
    skipping = shuffled(path, on_error="skip").iterator()
    assert (list(skipping), skipping.stats().skips) == ([record for record in order if record not in lost], 3)
    with ar.ArrayRecordSource(path) as source:
        assert source[6:] == records[6:]
        for key in (4, slice(4, None)):
            with pytest.raises(ar.CorruptRecordError, match=f"record 4 at byte {offsets[1]}: the data of the chunk"):
                source[key]


@pytest.mark.parametrize(
    ("whole", "split", "expected"),
    [(2, "train", [0, 1]), (3, "train[1:]", [1, 2]), (4, "train", [0, 1, 2, 3]), (1, "train[2:3]", [])],
)
def test_a_truncated_shard_of_a_tfds_folder_is_called_truncated(tmp_path, whole, split, expected):
    write_folder(tmp_path, IDS, {"train": [[{}] * 4]}, fileFormat="array_record")
    file, offsets = file_of(chunks_of([ar.encode_example({"id": number}) for number in range(5)]))
    (shard := tmp_path / "toy-train.array_record-00000-of-00001").write_bytes(file[: offsets[whole] + 9])
    found, error = until_error(ar.read_tfds(tmp_path, split), ar.CorruptRecordError)
    assert ids_of(found) == ids_of(ar.read_tfds(tmp_path, split, on_error="skip")) == expected
    assert "truncated" in str(error) and ids_of(ar.read_tfds(tmp_path, "train[:1]")) == [0]
    shard.write_bytes(file[:-1])
    with pytest.raises(ar.IndexMismatchError, match="more than the 4 records"):
        list(ar.read_tfds(tmp_path, split))


def test_a_file_that_was_truncated_before_a_checkpoints_position_is_reported(tmp_path):
    (path,), _ = shards(tmp_path, [9])
    with ar.read_array_record(path).skip(6).iterator() as records:
        next(records)
        state = records.state_dict()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ar.CorruptRecordError, match="truncated"):
        list(ar.read_array_record(path).skip(6).iterator(state, check_files=False))


@pytest.mark.parametrize("group_size", [1, 5])
def test_a_source_answers_as_a_list_does(tmp_path, group_size):
    paths, records = shards(tmp_path, [0, 7, 0, 1, 12, 0], group_size)
    with serve_folder(tmp_path) as server:
        for where in (paths, server.urls(paths)):
            with ar.ArrayRecordSource(where) as source, pickle.loads(pickle.dumps(source)) as copy:
                assert [source[index] for index in range(-20, 0)] == list(copy) == records
                for count in (0, 3, 60):
                    indices = random.Random(count).choices(range(-20, 20), k=count)
                    expected = [records[index] for index in indices]
                    assert source.__getitems__(indices) == asyncio.run(source.aget_many(indices)) == expected
                assert repr(source) == repr(copy) and repr(source).startswith("ArrayRecordSource(")
            with pytest.raises(ar.StorageError, match="This ArrayRecordSource is closed"):
                source[0]


def test_a_source_notices_a_changed_file(tmp_path):
    paths, _ = shards(tmp_path, [3])
    with ar.ArrayRecordSource(paths) as source:
        assert len(source) == 3
        shards(tmp_path, [4])
        os.utime(paths[0], (1, 1))
        with pytest.raises(ar.SourceChangedError):
            source[0]


def test_only_the_footer_and_the_wanted_chunks_are_fetched(tmp_path):
    paths, records = shards(tmp_path, [400], codec="uncompressed", padding=10_000)
    with serve_folder(tmp_path) as server:
        dataset, source = ar.read_array_record(server.urls(paths)), ar.ArrayRecordSource(server.urls(paths))
        for read, expected in [
            (lambda: len(dataset), 400),
            (lambda: list(dataset.skip(398)), records[398:]),
            (lambda: source.get_many([300, 7]), [records[300], records[7]]),
        ]:
            server.ranges.clear()
            assert read() == expected and 0 < server.bytes_sent < paths[0].stat().st_size / 8
        source.close()


def test_both_caches_serve_it(tmp_path):
    paths, records = shards(tmp_path, [30, 30], 4)
    with serve_folder(tmp_path) as server:
        urls, options = server.urls(paths), {"cache_dir": tmp_path / "shards"}
        assert list(ar.read_array_record(urls, **options)) == records
    options["offline"] = True
    assert list(ar.read_array_record(urls, **options)) == records
    assert list(shuffled(urls, **options)) == list(shuffled(paths))
    for is_warm in (False, True):
        with ar.read_array_record(paths).cache(tmp_path / "elements").iterator() as cached:
            assert list(cached) == records and bool(cached.stats().cache_miss_bytes) != is_warm


def test_arguments_are_checked_when_the_pipeline_is_built():
    for options in ({"max_record_bytes": 0}, {"compression": "gzip"}, {"global_shuffle": True, "compression": "gzip"}):
        with pytest.raises(ar.ArgumentError):
            ar.read_array_record("a", **options)
    with pytest.raises(ar.ArgumentTypeError):
        ar.read_array_record("a", global_shuffle="yes")
