import json
import time
import types

import pytest

import aiorecords as ar
from tests.support.shards import serve_folder, write_shards


def run(tmp_path, *, network=0.0, function=0.0, consumer=0.0):
    paths, _ = write_shards(tmp_path, [40] * 2, padding=1000)

    def augment(batch):
        time.sleep(function)
        return batch

    with serve_folder(tmp_path) as server:
        server.before_reply = lambda name, start: time.sleep(network)
        list(ar.read_tfrecord(server.urls(paths)[0]) if not network else ())  # The first read imports aiohttp.
        with ar.read_tfrecord(server.urls(paths)).batch(8).map(augment).iterator() as batches:
            for _ in batches:
                time.sleep(consumer)
    return batches.stats()


def test_slow_network_is_named(tmp_path):
    stats = run(tmp_path, network=1)
    assert stats.bottleneck == "network"
    assert "cache_dir" in str(stats)


def test_slow_function_is_named(tmp_path):
    stats = run(tmp_path, function=0.1)
    assert stats.bottleneck == "map(augment)"
    assert "workers=" in str(stats)


def test_slow_consumer_is_named(tmp_path):
    assert run(tmp_path, consumer=0.1).bottleneck == "consumer"


def test_figures_count_what_was_read(tmp_path):
    figures = json.loads(json.dumps(run(tmp_path).to_dict()))
    elements = {stage["name"]: stage["elements"] for stage in figures["stages"]}
    assert elements == {"network": 2, "unpack": 80, "read_tfrecord": 80, "batch": 10, "map(augment)": 10}
    assert figures["bytes_downloaded"] == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert (figures["requests"], figures["retries"], figures["memory_bytes"]) == (2, 0, 0)


def test_timeline_has_each_stages_work(tmp_path):
    run(tmp_path).save_timeline(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "X"} >= {"unpack", "map(augment)"}


@pytest.mark.parametrize("kind", ["image", "object"])
def test_an_image_or_an_object_is_sized_by_what_it_holds(kind):
    if kind == "image":
        element = pytest.importorskip("PIL.Image").new("RGB", (500, 500))
    else:
        element = types.SimpleNamespace(pixels=bytes(1_000_000))
    with ar.from_items([element]).iterator() as elements:
        list(elements)
    assert 1_000_000 <= elements.stats().stages[0].bytes < 1_001_000
