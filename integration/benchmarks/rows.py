"""The table of benchmarks: what each side runs, what is measured, and the target."""

import dataclasses
import functools
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import data, schemas, values


class Files(NamedTuple):
    """Work that is reading files."""

    data: data.Data
    copies: int = 1
    store: str = "disk"

    @property
    def records(self):
        return self.data.records * self.copies

    def arguments(self, stores):
        return {"source": stores.source(self.store, self.data, self.copies)}

    def sample(self):
        return self._replace(copies=1)

    def part(self):
        return self._replace(copies=max(1, self.copies // 4))

    def summary(self, kind):
        return self.data.summary(kind)


class Elements(NamedTuple):
    """Work on generated elements. `expected(n)` gives the columns of the first n, computed plainly."""

    records: int
    expected: Callable

    def arguments(self, stores):
        return {"count": self.records}

    def sample(self):
        return self._replace(records=100)

    def part(self):
        return self._replace(records=self.records // 2)

    def summary(self, kind):
        return getattr(values, kind)([self.expected(self.records)])


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    function: str
    work: Files | Elements
    options: dict = dataclasses.field(default_factory=dict)


class Measure(NamedTuple):
    """A figure of each run. The score is ours over the peer's, or our own figure in a row without a peer."""

    figure: str
    unit: str
    at_least: float | None = None
    at_most: float | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    ours: Side
    peers: list  # Alternatives: all run once, and the fastest is the peer from then on.
    measures: list
    summary: str = "checksum"
    repeats: int = 1  # Times the usual number of runs, where the cost in question is smaller than the noise.


def _ours(function, work, **options):
    return Side("aiorecords", f"ours.{function}", work, options)


def _speed(at_least):
    return [Measure("records_per_second", "records/s", at_least)]


class _Workload(NamedTuple):
    name: str
    title: str
    work: Files
    target: float
    # grain and `tfrecord` get less to read, or they would take minutes. Each still runs for seconds.
    for_grain: Files | None
    for_tfrecord: Files | None
    function: str = "parse"
    shuffle: bool = False


_TABULAR, _SHORT, _SHORT_GZIP = Files(data.TABULAR, 2), Files(data.TABULAR_SHORT), Files(data.TABULAR_SHORT_GZIP)
_MNIST, _TOKENS = Files(data.MNIST, 4), Files(data.TOKENS, 2)
_PHOTOS, _TO_DECODE = Files(data.PHOTOS, 6), Files(data.PHOTOS_TO_DECODE, 12)
_WORKLOADS = [
    _Workload("tabular", "13 floats and 27 int64s", Files(data.TABULAR, 16), 8, _TABULAR, _SHORT),
    _Workload(
        "tabular-shuffle", "the same, shuffle(10_000)", Files(data.TABULAR, 12), 8, _TABULAR, _SHORT, shuffle=True
    ),
    _Workload("tabular-gzip", "the same, gzip", Files(data.TABULAR_GZIP, 8), 4, None, _SHORT_GZIP),
    _Workload("mnist", "784 raw bytes and two int64s", Files(data.MNIST, 24), 8, _MNIST, _MNIST),
    _Workload("tokens", "128 to 1,023 int64s, padded", Files(data.TOKENS, 8), 3, _TOKENS, _TOKENS),
    _Workload("jpeg", "90 KB JPEGs kept as bytes", _PHOTOS, 2.5, _PHOTOS, _PHOTOS),
    _Workload("jpeg-decode", "JPEGs decoded to 224×224", _TO_DECODE, 1.1, _TO_DECODE, _TO_DECODE, "decode"),
    _Workload("csv", "CSV: an int, 8 floats, 3 strings", Files(data.TABLE, 3), 3, None, None, "csv"),
]


def _local_rows():
    for name, title, work, target, for_grain, for_tfrecord, function, shuffle in _WORKLOADS:
        options = {"shuffle": True} if shuffle else {}
        ours, summary = _ours(function, work, **options), "thumbnails" if function == "decode" else "checksum"
        peers = [
            Side(f"tf.data, {kind} reads", f"tfdata.{function}", work, options | {"parallel_reads": kind == "parallel"})
            for kind in ("sequential", "parallel")
        ]
        yield Row(name, title, ours, peers, _speed(target), summary)

        options = options | {"decodes": function == "decode"}
        for loader, less in (("grain", for_grain), ("tfrecord", for_tfrecord)):
            if less:
                peers = [
                    Side(f"{loader}, {count} workers", f"loaders.with_{loader}", less, options | {"workers": count})
                    for count in (0, 2)
                ]
                yield Row(f"{loader}-{name}", title, ours, peers, _speed(None), summary)


def _remote_rows():
    downloads = [
        ("small", "256 shards of 260 KB", data.SMALL_SHARDS, 0.6),
        ("large", "8 shards of 90 MB", data.PHOTOS, 0.7),
        ("single", "one shard of 720 MB", data.PHOTOS_ONE_SHARD, 0.7),
    ]
    for store in ("http", "s3", "gs"):
        for name, title, shards, target in downloads:
            work = Files(shards, store=store)
            bare = Side("bare download", "peers.download", work)
            measures = [Measure("mb_per_second", "MB/s", target)]
            yield Row(f"remote-{name}-{store}", title, _ours("parse", work), [bare], measures)
            # obstore reads GCS through the XML API, and we through the JSON one, so that would compare two servers.
            if store != "gs":
                peers = [
                    Side(f"obstore, {label}", "peers.obstore_download", work, {"streams": label == "streamed"})
                    for label in ("streamed", "whole ranges")
                ]
                measures = [Measure("mb_per_second", "MB/s")]
                yield Row(f"obstore-{name}-{store}", title, _ours("parse", work), peers, measures)
        for step, limit in (("sleep", 5), ("spin", 25)):
            ours = _ours("parse", Files(data.PHOTOS, store=store), step=step)
            measures = [Measure("waiting_percent", "% waiting", at_most=limit)]
            yield Row(f"remote-{step}-{store}", f"8 shards of 90 MB, a 20 ms step that {step}s", ours, [], measures)


def _cost_rows():
    measures = [Measure("cpu_seconds_per_gb", "CPU s/GB"), Measure("loop_seconds_per_gb", "loop s/GB")]
    for name, shards, copies in (("jpeg", data.PHOTOS, 4), ("tabular", data.TABULAR_LONG, 24)):
        for store, title in (("s3-direct", "in the clear"), ("s3-tls", "over TLS")):
            ours = _ours("with_loop_time", Files(shards, copies, store))
            yield Row(f"cost-{name}-{store}", f"CPU time for {name} records from S3, {title}", ours, [], measures)


def _global_shuffle_rows():
    for name, title, work in [
        ("tabular", "local tabular records", Files(data.TABULAR, 8)),
        ("jpeg", "local JPEGs", Files(data.PHOTOS, 4)),
        ("jpeg-http", "JPEGs in 8 remote shards", Files(data.PHOTOS, store="http")),
    ]:
        ours = _ours("parse", work, global_shuffle=True, seed=7)
        streaming = Side("shuffle(10_000)", "ours.parse", work, {"shuffle": True})
        yield Row(f"global-shuffle-{name}", f"global_shuffle=True on {title}", ours, [streaming], _speed(None))


def _mapped(function):
    return lambda count: {"value": np.array([function(value) for value in range(count)])}


def _map_rows():
    seconds = min(timeit.repeat(lambda: schemas.compute(1, loops=10_000), number=1, repeat=20))
    loops = round(10_000 * 0.002 / seconds)
    work = Elements(4000, _mapped(functools.partial(schemas.compute, loops=loops)))
    bare = Side("two bare processes", "peers.two_processes", work, {"loops": loops})
    yield Row(
        "pool-compute", "map(workers=2), 2 ms of Python", _ours("compute", work, loops=loops), [bare], _speed(0.9)
    )

    work = Elements(6400, _mapped(schemas.make_array))
    for name, batched in (("pool-arrays", False), ("pool-arrays-batched", True)):
        title = (
            f"map(workers=2) to 600 KB arrays, {f'in batches of {schemas.ARRAY_BATCH_SIZE}' if batched else 'singly'}"
        )
        loader = Side("DataLoader", "peers.data_loader", work, {"batched": batched})
        yield Row(name, title, _ours("arrays", work, batched=batched), [loader], _speed(1.2))

    # The peers get fewer elements, or they would take minutes. Each still runs for seconds.
    expected = _mapped(lambda value: (value + 1) * 2 - 3)
    peers = [
        Side("grain", "peers.grain_maps", Elements(300_000, expected)),
        Side("tf.data", "tfdata.trivial_maps", Elements(60_000, expected), {"prefetch": False}),
        Side("tf.data, prefetched", "tfdata.trivial_maps", Elements(60_000, expected), {"prefetch": True}),
    ]
    ours = _ours("trivial_maps", Elements(3_000_000, expected))
    yield Row("trivial-maps", "three trivial maps on single elements", ours, peers, _speed(10))


def _other_rows():
    work = Files(data.TABULAR, 12)
    peer = Side("tf.data's file cache", "tfdata.cached_batches", work)
    yield Row("cache-batches", "second epoch from cache(path)", _ours("cached_batches", work), [peer], _speed(5))

    ours = _ours("cached_shards", Files(data.TABULAR, 16, "http"))
    peer = Side("local files", "ours.parse", Files(data.TABULAR, 16))
    yield Row("cache-shards", "second epoch from cache_dir, as a new pass", ours, [peer], _speed(0.9))
    ours = _ours("cached_shards_repeated", ours.work)
    yield Row("cache-shards-repeat", "second epoch from cache_dir, within repeat()", ours, [peer], _speed(0.9))

    work = Files(data.TABULAR, 16)
    peer = Side("no states", "ours.parse", work)
    yield Row("states", "state_dict() at every step", _ours("with_states", work), [peer], _speed(0.95), repeats=3)
    measures = [Measure("state_percent", "% of the time", at_most=5)]
    yield Row("states-share", "time inside state_dict()", _ours("with_states", work), [], measures)
    peer = Side("no counters", "ours.without_metrics", work)
    yield Row("meters", "the counters behind stats()", _ours("parse", work), [peer], _speed(0.98), repeats=3)

    work = Elements(524_288, lambda count: schemas.tabular_columns(np.random.default_rng(7), count))
    peer = Side("tf.train.Example", "tfdata.write", work._replace(records=131_072))
    yield Row("write", "writing tabular Examples from columns", _ours("write", work), [peer], _speed(20))
    # We wait for the disk and that peer does not, so these two tell the writer's speed from the disk's.
    peer = dataclasses.replace(peer, options={"folder": "/dev/shm"})
    yield Row("write-memory", "the same, to tmpfs", _ours("write", work, **peer.options), [peer], _speed(None))
    peer = Side("bare write and fsync", "peers.write", Files(data.TABULAR, 4))
    yield Row("write-bare", "the same, to disk", _ours("write", work), [peer], _speed(None))

    work = Files(data.TABULAR)
    measures = [Measure("starts_per_second", "starts/s", 15), Measure("first_batch_mb", "MB", at_most=0.2)]
    peer = Side("tf.data", "tfdata.start", work)
    yield Row("start-up", "process start to first local batch", _ours("start", work), [peer], measures)


def _memory_rows():
    # Remote, and more than twice the memory budget, so that prefetching is at its full depth on both sides.
    work = Files(data.PHOTOS_TENTH_SHARD, 8, "http")
    for name, ours in [
        ("shards", _ours("parse", work._replace(copies=80))),
        ("shard-size", _ours("parse", work._replace(data=data.PHOTOS_ONE_SHARD))),
        ("epochs", _ours("parse", work, epochs=10)),
    ]:
        title = f"peak memory with ten times the {name.replace('-', ' ')}"
        peer = Side("8 shards of 72 MB, once", "ours.parse", work)
        yield Row(f"memory-{name}", title, ours, [peer], [Measure("peak_mb", "MB", at_most=1.15)])


def _scale_rows():
    base = _ours("through_workers", Files(data.TABULAR, 8), workers=2)
    measures = [Measure("mb_per_second", "MB/s", at_least=0.87), Measure("all_peaks_mb", "MB", at_most=1.15)]
    for name, work, options in [
        ("shards", Files(data.TABULAR, 80), {}),
        ("shard-size", Files(data.TABULAR_LONG, 64), {}),
        ("features", Files(data.TABULAR_WIDE, 64), {}),
        ("batch-size", base.work, {"batch_size": 10_240}),
        ("epochs", base.work, {"epochs": 10}),
    ]:
        ours = dataclasses.replace(base, work=work, options=base.options | options)
        title = f"tabular batches through two workers, with ten times the {name.replace('-', ' ')}"
        yield Row(f"scale-{name}", title, ours, [dataclasses.replace(base, label="the plain case")], measures)


def all_rows():
    groups = [_local_rows, _remote_rows, _cost_rows, _global_shuffle_rows, _map_rows, _other_rows]
    return [row for group in (*groups, _memory_rows, _scale_rows) for row in group()]
