import pytest

import aiorecords as ar
from tests.support.examples import example, floats, ints, sequence_example, strings
from tests.support.tfrecords import framed


def write(folder, *shards):
    for number, records in enumerate(shards):
        (folder / f"part-{number}").write_bytes(framed(records))
    return folder / "part-*"


def test_the_sample_spans_files_and_its_specs_parse_them(tmp_path):
    paths = write(tmp_path, [example(id=ints(1))] * 2000, [example(id=ints(2), tags=strings(b"a"))] * 2000)
    features = ar.infer_features(paths)
    assert features == {"id": ar.FixedLenFeature((), "int64"), "tags": ar.RaggedFeature("bytes")}
    (batch,) = ar.read_tfrecord(paths).batch(4000).parse_example(features)
    assert (batch["id"].sum(), len(batch["tags"].values)) == (6000, 2000)


def test_max_records_bounds_the_sample(tmp_path):
    paths = write(tmp_path, [example(x=ints(1))] * 100 + [example(x=ints(1, 2))])
    assert ar.infer_features(paths, max_records=100) == {"x": ar.FixedLenFeature((), "int64")}
    assert ar.infer_features(paths, max_records=101) == {"x": ar.RaggedFeature("int64")}


def test_sequence_examples_give_specs_for_their_context_and_their_lists(tmp_path):
    paths = write(tmp_path, [sequence_example({"id": ints(n)}, frames=[floats(1, 2)] * n) for n in range(3)])
    specs = ar.infer_features(paths), ar.infer_features(paths, feature_lists=True)
    ((context, lists, lengths),) = ar.read_tfrecord(paths).batch(3).parse_sequence_example(*specs)
    assert context["id"].tolist() == lengths["frames"].tolist() == [0, 1, 2]
    assert lists["frames"].shape == (3, 2, 2)


def test_a_record_that_is_no_example_is_named(tmp_path):
    with pytest.raises(ar.ParseError, match="part-1: record 1 at byte 16: not a valid Example"):
        ar.infer_features(write(tmp_path, [b""] * 3, [b"", b"\xff"]))


def test_files_without_records_have_no_features_to_infer(tmp_path):
    with pytest.raises(ar.ParseError, match="no records"):
        ar.infer_features(write(tmp_path, []))
