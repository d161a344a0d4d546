"""`read_tfds` and `tfds_info` as readers: splits, lengths, ranks, resuming, caches, and folders that are not right."""

import asyncio
import json
import pickle
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline, check_random_pipeline, until_error
from tests.support.tfds_folders import (
    IDS,
    edit_json,
    features_dict,
    ids_of,
    sequence,
    tensor,
    write_folder,
    write_ids,
)
from tests.support.tfrecords import flipped, framed, unframed

SHARD = "toy-train.tfrecord-0000{}-of-00004"


@pytest.fixture
def folder(tmp_path):
    return write_ids(tmp_path / "toy" / "1.0.0", train=[3, 0, 2, 2], test=[5])


def examples(*ids):
    return [ar.encode_example({"id": number}) for number in ids]


def set_train(folder, **values):
    edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(values))


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train", range(7)),
        ("train[:50%]", range(4)),
        ("test[:50%]", [100, 101]),
        ("train[-30%:]", [5, 6]),
        ("train[2:-1]", range(2, 6)),
        ("train[20:70.5%]", range(1, 5)),
        ("train[2shard]", [3, 4]),
        ("train[-1shard]", [5, 6]),
        ("train[1shard:0shard]", range(3, 7)),
        ("test[3:] + train[:1]+train[:2]+train[4:3]", [103, 104, 0, 0, 1]),
        ("all", [*range(7), *range(100, 105)]),
    ],
)
def test_splits_and_their_lengths(folder, split, expected):
    dataset = ar.read_tfds(folder, split)
    assert ids_of(dataset) == list(expected)
    for shard in folder.glob("toy-*"):
        shard.unlink()
    assert len(dataset) == len(expected)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("valid", r"no split 'valid'. Its splits are 'train' \(7 records\), 'test' \(5 records\)"),
        ("train[:0]", "selects no records"),
        ("train[:8]", "beyond the 7 records"),
        ("train[:101%]", "beyond 100"),
        ("train[3]", "needs a colon"),
        ("train[:]", "needs a colon"),
        ("train[1.5:]", "not a whole number"),
        ("train[1%:2shard]", "two units"),
        ("all[:1]", "takes no slice"),
        ("train+", "cannot be parsed"),
        (["train"], "must be a str"),
    ],
)
def test_a_wrong_split_is_refused_when_the_pipeline_is_built(folder, split, message):
    with pytest.raises((ar.ArgumentError, ar.ArgumentTypeError), match=message):
        ar.read_tfds(folder, split)


@pytest.mark.parametrize(
    "build",
    [
        lambda folder: ar.read_tfds(folder, "train[1:6]+test[-1:]"),
        lambda folder: ar.read_tfds(folder, "train[1:]", cycle_length=2, on_error="skip").batch(2),
        lambda folder: ar.read_tfds(folder, "all").skip(2).take(7).partition(1, 2, even="pad"),
    ],
)
def test_resuming(folder, build):
    assert check_pipeline(lambda: build(folder), sizes=(1,))


def test_resuming_shuffled_sequences(tmp_path):
    shards = [[{"id": [number] * number} for number in range(start, start + 2)] for start in (0, 2, 4)]
    write_folder(tmp_path, features_dict(id=sequence(tensor("int8"))), {"train": shards})
    check_random_pipeline(lambda: ar.read_tfds(tmp_path, "train[1:]", shuffle_files=True, seed=1).shuffle(2, seed=1))


@pytest.mark.parametrize("even", [False, True])
def test_ranks_share_a_slice(folder, even):
    dataset = ar.read_tfds(folder, "train[1:]+test[:3]", shuffle_files=True, seed=2)
    shares = [ids_of(dataset.partition(rank, 3, even=even).iterator(epoch=1)) for rank in range(3)]
    assert sorted(sum(shares, [])) == [*range(1, 7), 100, 101, 102]  # noqa: RUF017
    assert [len(share) for share in shares] == [3, 3, 3]


def test_only_the_shards_that_are_needed_are_read(folder):
    (folder / SHARD.format(0)).write_bytes(b"not a shard")
    assert ids_of(ar.read_tfds(folder, "train[3:]")) == [3, 4, 5, 6]
    assert ids_of(ar.read_tfds(folder).skip(3).partition(0, 2, even=True)) == [3, 4]
    assert ids_of(ar.read_tfds(folder).partition(1, 2, even=True)) == [3, 4, 5]


def test_shards_with_indexes_are_entered_midway_and_shuffled_globally(folder):
    for shard in folder.glob("toy-train*"):
        frames = [len(framed([record])) for record in unframed(shard.read_bytes())]
        lines = [f"{sum(frames[:number])} {size}\n" for number, size in enumerate(frames)]
        shard.with_name(f"{shard.name}.tfindex").write_text("".join(lines))
    (first := folder / SHARD.format(0)).write_bytes(flipped(first.read_bytes(), 14))
    assert ids_of(ar.read_tfds(folder, "train[1:6]")) == [1, 2, 3, 4, 5]
    shuffled = ar.read_tfds(folder, "train[1:6]", global_shuffle=True, seed=1)
    order = ids_of(shuffled)
    assert len(shuffled) == 5 and order != sorted(order) == [1, 2, 3, 4, 5]


def test_a_stored_checkpoint_still_loads(folder, request):
    state = json.loads((request.config.rootpath / "tests/fixtures/states/tfds.json").read_text())
    dataset = ar.read_tfds(folder, "train[1:]+test[:40%]", cycle_length=2)
    assert ids_of(dataset.iterator(state, check_files=False)) == ids_of(dataset)[3:]


def test_a_checkpoint_knows_the_records_and_not_how_the_split_was_written(folder):
    with ar.read_tfds(folder, "train[:50%]").iterator() as elements:
        _, state = next(elements), elements.state_dict()
    assert ids_of(ar.read_tfds(folder, "train[0:4]").iterator(state)) == [1, 2, 3]
    with pytest.raises(ar.CheckpointError, match=r"train\[0:4\].*train\[0:5\]"):
        ar.read_tfds(folder, "train[:5]").iterator(state)


def test_a_disk_cache_follows_the_metadata(folder, tmp_path):
    def cached():
        return list(ar.read_tfds(folder, "train[1:4]").cache(tmp_path / "cache"))

    assert ids_of(cached()) == [1, 2, 3] and cached()[0]["id"].dtype == "int64"
    (folder / "features.json").write_text(json.dumps(features_dict(id=tensor("int8"))))
    assert cached()[0]["id"].dtype == "int8"
    set_train(folder, shardLengths=["4", "0", "1", "2"])
    with pytest.raises(ar.IndexMismatchError):
        cached()


def test_pickling_and_building_inside_an_event_loop(folder):
    async def read():
        return [element async for element in pickle.loads(pickle.dumps(ar.read_tfds(folder, "test[3:]")))]

    assert ids_of(asyncio.run(read())) == [103, 104]
    assert f"read_tfds('{folder}', split='test[3:5]')" in repr(ar.read_tfds(folder, "test[3:]"))


def test_the_highest_version_is_read_and_configs_are_listed(tmp_path):
    for version, count in {"1.9.0": 1, "1.10.0": 2, "2.0.0.incomplete_X": 3}.items():
        write_ids(tmp_path / "toy [a]" / "small" / version, train=[count])
    assert ids_of(ar.read_tfds(tmp_path / "toy [a]" / "small")) == [0, 1]
    with pytest.raises(ar.NotFoundError, match="Add one of these to the path: 'small/1.9.0', 'small/1.10.0'"):
        ar.read_tfds(tmp_path / "toy [a]")
    with pytest.raises(ar.NotFoundError, match="not a prepared TFDS folder.*DATA_DIR/NAME/VERSION"):
        ar.read_tfds(tmp_path / "none")


def test_features_may_lie_in_dataset_info(folder):
    (folder / "features.json").unlink()
    with pytest.raises(ar.NotFoundError, match="has no features.json"):
        ar.read_tfds(folder)
    edit_json(folder / "dataset_info.json", lambda info: info.update(features=IDS))
    assert ids_of(ar.read_tfds(folder)) == list(range(7))


def test_info_and_class_names(tmp_path):
    label = {"classLabel": {"numClasses": "2"}}
    features = features_dict(label=label, objects=sequence(features_dict(**{"../kind": label, "size": tensor("int8")})))
    write_folder(tmp_path, features, {"train": [[{}, {}], [{}]], "test": []}, version="1.2.3", configName="big")
    (tmp_path / "objects-...kind.labels.txt").write_bytes(" é a \r\n\nb\n".encode())
    info = ar.tfds_info(tmp_path)
    assert (info.folder, info.name, info.config, info.version) == (str(tmp_path), "toy", "big", "1.2.3")
    assert (info.file_format, info.splits) == ("tfrecord", {"train": 3, "test": 0})
    assert info.features["objects/size"] == {"kind": "tensor", "dtype": "int8", "shape": (None,)}
    assert info.features["label"] == {"kind": "class_label", "dtype": "int64", "shape": (), "num_classes": 2}
    assert (info.class_names(), info.class_names("objects/../kind")) == (["0", "1"], ["é a", "b"])
    with pytest.raises(ar.ArgumentError, match=r"no class label 'objects/size'.*\['label', 'objects/../kind'\]"):
        info.class_names("objects/size")
    (tmp_path / "label.labels.txt").write_text("only\n")
    with pytest.raises(ar.ParseError, match="label.labels.txt: it has 1 names.* 2 classes"):
        info.class_names()


def test_a_template_names_the_shards(folder):
    set_train(folder, filepathTemplate="{SPLIT}/{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}")
    (folder / "train").mkdir()
    for index in range(4):
        (folder / SHARD.format(index)).rename(folder / "train" / f"0000{index}_00004.tfrecord")
    assert ids_of(ar.read_tfds(folder)) == list(range(7))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            ({"filepathTemplate": start + "{SHARD_INDEX}"}, "must lie within the folder")
            for start in ("../", "/", "a/../../", "s3://b/", "*", "[ab]", "{a,b}", "a@", "a?", "%2e%2e/", "{DATASET.x}")
        ),
        ({"filepathTemplate": "{SPLIT}"}, "the same name"),
        ({"shardLengths": ["-1"]}, "a shard's length must be an integer from 0"),
        ({"shardLengths": [2**70]}, "a shard's length must be an integer from 0"),
        ({"shardLengths": "7"}, "shardLengths must be a list"),
        ({"name": "test"}, "two splits named 'test'"),
        ({"name": "\x1b[2J"}, r"printable characters, not '\\x1b"),
    ],
)
def test_invalid_splits_in_the_metadata(folder, change, message):
    set_train(folder, **change)
    with pytest.raises(ar.ParseError, match=f"dataset_info.json: .*{message}"):
        ar.read_tfds(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "toy"', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"builder_name": "parquet"}', "Hugging Face"),
        ('{"fileFormat": "riegeli", "splits": [{"name": "train", "shardLengths": [1]}]}', "convert_format"),
    ],
    ids=range(4),
)
def test_metadata_of_another_kind(folder, text, message):
    (folder / "dataset_info.json").write_text(text)
    with pytest.raises(ar.ParseError, match=message):
        ar.read_tfds(folder)


def test_a_shard_that_is_a_folder_is_refused(folder):
    (shard := folder / SHARD.format(2)).unlink()
    shutil.copytree(write_ids(folder.parent / "other", train=[2]), shard)
    with pytest.raises(ar.NotFoundError, match="00002-of-00004 must be one file"):
        list(ar.read_tfds(folder))


@pytest.mark.parametrize("cycle_length", [1, 2])
@pytest.mark.parametrize(("ids", "message"), [([3], "ends after 1 records"), ([3, 4, 9], "more than the 2 records")])
def test_a_shard_of_another_length_than_its_metadata_says(folder, ids, message, cycle_length, caplog):
    (folder / SHARD.format(2)).write_bytes(framed(examples(*ids)))
    options = {"split": "train[3:]", "cycle_length": cycle_length, "block_length": 5}
    found, error = until_error(ar.read_tfds(folder, **options), ar.IndexMismatchError)
    assert ids_of(found) == ids[:2] and SHARD.format(2) in str(error) and message in str(error)
    assert ids_of(ar.read_tfds(folder, **options, on_error="skip")) == [*ids[:2], 5, 6]
    assert message in caplog.text


def test_skipping_can_be_turned_on_at_a_bad_record(folder):
    (folder / SHARD.format(2)).write_bytes(framed([ar.encode_example({"id": [3, 3]}), *examples(4)]))
    (last := folder / SHARD.format(3)).write_bytes(flipped(last.read_bytes(), 14))
    with ar.read_tfds(folder).iterator() as elements:
        assert ids_of(next(elements) for _ in range(3)) == [0, 1, 2]
        state = elements.state_dict()
        with pytest.raises(ar.ParseError, match="00002-of-00004: record 0 at byte 0: feature 'id': it has 2 values"):
            next(elements)
    skipping = ar.read_tfds(folder, on_error="skip")
    with skipping.iterator(state) as elements:
        assert (ids_of(elements), elements.stats().skips) == ([4, 6], 2)
    assert [ids_of(skipping.partition(rank, 2, even=True)) for rank in range(2)] == [[0, 2], [1, 4]]
    with pytest.raises(ar.DataError, match="max_skips=0"):
        list(ar.read_tfds(folder, "train[:5]", on_error="skip", max_skips=0))


def test_a_skipped_record_does_not_move_the_bounds_of_a_slice(tmp_path):
    shard = write_ids(tmp_path, train=[8]) / "toy-train.tfrecord-00000-of-00001"
    shard.write_bytes(flipped(shard.read_bytes(), len(framed(examples(0))) + 14))
    for split, expected in {"train[:4]": [0, 2, 3], "train[4:]": [4, 5, 6, 7], "train[1:2]": []}.items():
        assert ids_of(ar.read_tfds(tmp_path, split, on_error="skip")) == expected
        assert ids_of(ar.read_tfds(tmp_path, split).ignore_errors()) == expected
    assert len(check_pipeline(lambda: ar.read_tfds(tmp_path, "train[:3]", on_error="skip"), sizes=(1,))) == 2


def test_parquet_shards(tmp_path):
    write_folder(tmp_path, IDS, {"train": [[{}] * 5]}, fileFormat="riegeli", alternativeFileFormats=["parquet"])
    table = pa.table({"data": [*examples(0, 1, 2), None, b"\xff"]})
    pq.write_table(table, tmp_path / "toy-train.parquet-00000-of-00001", row_group_size=2)
    assert [batch["id"].tolist() for batch in ar.read_tfds(tmp_path, "train[1:3]").batch(2)] == [[1, 2]]
    assert ids_of(ar.read_tfds(tmp_path, on_error="skip")) == [0, 1, 2]
    with pytest.raises(ar.ParseError, match=r"00000-of-00001: record 4 at byte \d+: not a valid Example"):
        list(ar.read_tfds(tmp_path, "train[4:]"))
