"""The main job gives the same batches from every store, in both kinds of loop, on files that TensorFlow wrote."""

import asyncio
import itertools
import json
import traceback

import numpy as np
import pytest

import aiorecords as ar

SHARDS = 20
RECORDS = 12_000  # More than the shuffle buffer holds.
EPOCHS = 10
IMAGES = np.random.default_rng(0).integers(256, size=(RECORDS, 28, 28), dtype=np.uint8)
KINDS = ["disk", "http", "s3", "gs", "hdfs", "webhdfs"]


def main_job(paths, storage_options=None):
    features = {"image": ar.RawFeature((28, 28), "uint8"), "label": ar.FixedLenFeature((), "int64")}

    def augment(batch):
        return {"image": batch["image"][:, :, ::-1], "label": batch["label"]}

    return (
        ar.read_tfrecord(
            paths, cycle_length=16, shuffle_files=True, seed=7, cache_dir="cache", storage_options=storage_options
        )
        .shuffle(10_000, seed=7)
        .batch(256)
        .parse_example(features)
        .map(augment, workers=4)
        .repeat(EPOCHS)
    )


def labels_of(batch):
    """A batch's labels, which number the records, once its images are seen to be those records' own."""
    assert batch.keys() == {"image", "label"}
    np.testing.assert_array_equal(batch["image"], IMAGES[batch["label"], :, ::-1], strict=True)
    return batch["label"].tolist()


def read_sync(dataset, state=None, count=None):
    with dataset.iterator(state=state) as batches:
        return [labels_of(batch) for batch in itertools.islice(batches, count)], batches.state_dict()


def read_async(dataset, state=None, count=None):
    async def train():
        seen = []
        async with dataset.iterator(state=state) as batches:
            async for batch in batches:
                seen.append(labels_of(batch))
                saved = batches.state_dict()
                if len(seen) == count:
                    break
        return seen, saved

    return asyncio.run(train())


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Files of unequal sizes, uncompressed, gzip and zlib in turn."""
    import tensorflow as tf

    folder = tmp_path_factory.mktemp("tensorflow")
    boundaries = np.sort(np.random.default_rng(1).choice(RECORDS, SHARDS - 1, replace=False))
    for shard, labels in enumerate(np.split(np.arange(RECORDS), boundaries)):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard:02}"), ["", "GZIP", "ZLIB"][shard % 3]) as writer:
            for label in labels:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(IMAGES[label].tobytes())
                example.features.feature["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def expected(shards, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reference"))
        return [labels_of(batch) for batch in main_job(shards)]


def upload(store, shards):
    """Copy the shards to a store, and give the pattern that finds them."""
    for shard in shards:
        store.put(shard.name, shard.read_bytes())
    return f"{store.base}/train-{{00..{SHARDS - 1}}}" if store.kind == "http" else f"{store.base}/train-*"


def test_each_epoch_holds_every_record_once_in_a_new_order(expected):
    epochs = np.concatenate(expected).reshape(EPOCHS, RECORDS)
    assert (np.sort(epochs) == np.arange(RECORDS)).all()
    assert len({epoch.tobytes() for epoch in epochs}) == EPOCHS


@pytest.mark.parametrize("read", [read_sync, read_async])
@pytest.mark.parametrize("store", KINDS, indirect=True)
def test_every_store_gives_the_same_batches(store, read, shards, expected):
    assert read(main_job(upload(store, shards), store.storage_options))[0] == expected


def test_a_job_resumes_in_the_other_kind_of_loop_without_its_cache(store, shards, expected, tmp_path, monkeypatch):
    pattern = upload(store, shards)
    seen, state = [], None
    # Stops while the first epoch is being read, and while the second is draining its shuffle buffer.
    for attempt, (read, count) in enumerate([(read_async, 3), (read_sync, 70), (read_async, None)]):
        (tmp_path / f"machine-{attempt}").mkdir()
        monkeypatch.chdir(tmp_path / f"machine-{attempt}")
        batches, state = read(main_job(pattern, store.storage_options), state, count)
        seen += batches
        state = json.loads(json.dumps(state))
    assert seen == expected


@pytest.mark.parametrize("read", [read_sync, read_async])
@pytest.mark.parametrize("settings_from", ["storage_options", "environment"])
def test_one_list_mixes_all_stores(new_store, monkeypatch, settings_from, read, shards, expected):
    stores = [new_store(kind) for kind in KINDS]
    paths = [store.put(shard.name, shard.read_bytes()) for shard, store in zip(shards, itertools.cycle(stores))]
    options = None
    if settings_from == "environment":
        for store in stores:
            for name, value in store.environment.items():
                monkeypatch.setenv(name, value)
    else:
        options = {store.kind: store.storage_options for store in stores if store.kind in ("s3", "gs", "hdfs")}
    assert read(main_job(paths, options))[0] == expected


def access_error(paths, storage_options):
    with pytest.raises(PermissionError) as caught:
        list(ar.read_tfrecord(paths, storage_options=storage_options))
    assert isinstance(caught.value, ar.Error)
    return caught.value


@pytest.mark.parametrize("name", ["train-00", "train-*"])
@pytest.mark.parametrize("wrong", ["key", "secret"])
def test_refused_s3_credentials_say_so_and_stay_secret(new_store, shards, wrong, name):
    store = new_store("s3")
    upload(store, shards[:1])
    options = store.storage_options | {wrong: "mistyped-by-the-user"}
    error = access_error(store.url(name), options)
    assert store.base in str(error)
    assert "credentials" in str(error)
    assert options["secret"] not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("name", ["train-00", "train-*"])
def test_hdfs_reads_as_the_user_given_and_says_when_it_is_refused(new_store, monkeypatch, shards, name):
    store = new_store("hdfs")
    upload(store, shards[:1])
    store.server.call("PUT", store.folder, "SETOWNER", owner="owner")
    store.server.call("PUT", store.folder, "SETPERMISSION", permission="700")
    assert store.base in str(access_error(store.url(name), {"user": "guest"}))
    records = list(ar.read_tfrecord(shards[0]))
    assert list(ar.read_tfrecord(store.url(name), storage_options={"user": "owner"})) == records
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    assert store.base in str(access_error(store.url(name), None))


def test_a_missing_shard_and_an_empty_match_name_what_was_asked_for(store, shards):
    upload(store, shards[:1])
    for name in ["train-99"] if store.kind == "http" else ["train-99", "test-*"]:
        with pytest.raises(FileNotFoundError) as caught:
            list(ar.read_tfrecord(store.url(name), storage_options=store.storage_options))
        assert store.url(name) in str(caught.value)
