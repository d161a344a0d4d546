"""`read_tfds` against TFDS itself, which writes the folders and says what they hold, and on every store."""

import json
import pickle
import shutil

import numpy as np
import pytest

import aiorecords as ar
from integration.frameworks.offline import run_offline
from tests.support.pipelines import check_random_pipeline, plain
from tests.support.tfds_folders import ids_of

IDS = "tfrecord/ids/1.0.0"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    run_offline("-m", "integration.frameworks.tfds_job", folder)
    return folder


@pytest.fixture(scope="module")
def expected(root):
    return pickle.loads((root / "expected.pickle").read_bytes())


def differences(found, expected):
    """The features that differ in any element, in a value, a type or a shape."""
    pairs = list(zip(found, expected, strict=True))
    assert pairs and all(ours.keys() == theirs.keys() for ours, theirs in pairs)
    return {key for ours, theirs in pairs for key in ours if plain(ours[key]) != plain(theirs[key])}


@pytest.mark.parametrize("name", ["dense", "varying", "images", "episodes"])
def test_every_feature_has_the_values_that_tfds_gives(root, expected, name, tmp_path):
    assert not differences(ar.read_tfds(root / name), expected[name])
    shutil.copytree(root / name / "1.0.0", tmp_path / "old")
    shutil.copy(root / f"{name}-old-features.json", tmp_path / "old/features.json")
    assert not differences(ar.read_tfds(tmp_path / "old"), expected[name])


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_other_file_formats(root, expected, file_format):
    folder = root / file_format / "varying"
    assert ar.tfds_info(folder).file_format == file_format
    assert not differences(ar.read_tfds(folder, "train[1:-1]"), expected["varying"][1:-1])


def test_batches(root, expected):
    assert not differences(ar.read_tfds(root / "dense").batch(3), expected["dense batches"])


def test_images_and_sound_that_stay_encoded(root, expected):
    # TFDS was asked to decode this one feature.
    assert differences(ar.read_tfds(root / "images", decode_images=False), expected["encoded images"]) == {"videos"}
    assert list(ar.read_tfds(root / "lazy")) == [{"audio": expected["sound"]}]


def test_class_names(root, expected):
    info = ar.tfds_info(root / "dense")
    assert {key: info.class_names(key) for key in expected["names"]} == expected["names"]
    for name, key in (("varying", "objects/label"), ("images", "mask")):
        assert ar.tfds_info(root / name).class_names(key) == expected["names"]["label"]


def test_seeded_split_expressions_select_what_tfds_selects(root, expected):
    stored = {
        path.name: [int(ar.parse_example(record)["id"][0]) for record in ar.read_tfrecord(path)]
        for path in (root / IDS).glob("ids-*")
    }
    counts = {"read": 0, "refused": 0}
    for number, (expression, slices) in enumerate(expected["slices"].items()):
        folder = root / ("array_record/ids/1.0.0" if number % 2 else IDS)
        ids = [id for name, skip, take in slices or () for id in stored[name][skip : skip + take]]
        counts["read" if ids else "refused"] += 1
        if ids:
            dataset = ar.read_tfds(folder, expression)
            assert (len(dataset), ids_of(dataset)) == (len(ids), ids), expression
        else:
            with pytest.raises(ar.ArgumentError):
                ar.read_tfds(folder, expression)
    assert min(counts.values()) > 100


def test_the_order_of_tfds_is_a_matter_of_options(root, expected):
    for split, elements in expected["default order"].items():
        assert ids_of(ar.read_tfds(root / IDS, split, cycle_length=16, block_length=16)) == ids_of(elements)


def test_global_shuffle_of_a_slice(root):
    def build(split="train[5:11]+test[-3:]+train[10:12]"):
        return ar.read_tfds(root / "array_record/ids", split, global_shuffle=True, seed=3)

    check_random_pipeline(build)
    split = "train[10%:77%]+test[-20:]"
    order, in_order = ids_of(build(split)), ids_of(ar.read_tfds(root / IDS, split))
    assert order != in_order and sorted(order) == sorted(in_order)
    with build(split).partition(0, 2).batch(5).iterator() as batches:
        first, state = next(batches), batches.state_dict()
    rest = [batch["id"] for rank in range(3) for batch in build(split).partition(rank, 3).batch(5).iterator(state)]
    assert first["id"].tolist() == order[:10:2] and sorted(np.concatenate(rest).tolist()) == sorted(order[10:])


@pytest.mark.parametrize("options", [{}, {"global_shuffle": True}])
def test_an_array_record_shard_of_another_length(root, tmp_path, options):
    folder = shutil.copytree(root / "array_record/ids/1.0.0", tmp_path / "ids")
    shutil.copy(folder / "ids-train.array_record-00000-of-00007", folder / "ids-test.array_record-00003-of-00007")
    with pytest.raises(ar.IndexMismatchError, match="ids-test.array_record-00003-of-00007 has .* metadata says"):
        list(ar.read_tfds(folder, "test", **options))


def upload(store, folder, name):
    for path in folder.iterdir():
        store.put(f"{name}/{path.name}", path.read_bytes())


@pytest.mark.parametrize("store", ["http", "s3", "gs", "hf"], indirect=True)
def test_every_store_and_the_download_cache(root, expected, store, tmp_path):
    upload(store, root / "varying/1.0.0", "data/1.0.0")
    url = store.url("data/1.0.0" if store.kind == "http" else "data")
    for options in ({}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path, "offline": True}):
        if "offline" in options:
            for name in store.names():
                store.delete(name)
        options["storage_options"] = store.storage_options
        assert not differences(ar.read_tfds(url, "train[1:]", **options), expected["varying"][1:])
        assert ar.tfds_info(url, **options).class_names("objects/label") == expected["names"]["label"]


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_a_signed_url_stays_secret(root, store):
    upload(store, root / IDS, "ids")
    url = store.url("ids").replace("://", "://user:secret@") + "?X-Amz-Signature=secret"
    dataset = ar.read_tfds(url, "test[:5]")
    with pytest.raises(ar.ArgumentError) as refusal, dataset.iterator() as elements:
        assert len(list(elements)) == 5
        shown = f"{dataset!r} {elements.state_dict()} {ar.tfds_info(url)!r}"
        ar.read_tfds(url, "none")
    assert "secret" not in shown + str(refusal.value)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_reading_and_resuming_through_the_fault_proxy(root, store, fault_proxy, file_format):
    upload(store, root / file_format / "ids/1.0.0", "ids/1.0.0")
    faulty = store.through(proxy := fault_proxy(store, seed=1, fault_rate=0.3, stall_seconds=0.05))
    dataset = ar.read_tfds(faulty.url("ids"), "train[10%:]+test", storage_options=faulty.storage_options)
    found, state = [], None
    for count in (70, 70, 181):
        with dataset.iterator(state) as elements:
            found += [next(elements) for _ in range(count)]
            state = json.loads(json.dumps(elements.state_dict()))
    assert ids_of(found) == ids_of(ar.read_tfds(root / IDS, "train[10%:]+test")) and not list(dataset.iterator(state))
    assert proxy.counts.total() >= 3
