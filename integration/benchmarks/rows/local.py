"""Reading local files."""

from typing import NamedTuple

from .. import data
from .row import Files, Measure, Row, Side, our_side, speed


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
    _Workload("tabular", "13 floats and 27 int64s", Files(data.TABULAR, 16), 14, _TABULAR, _SHORT),
    _Workload(
        "tabular-shuffle", "the same, shuffle(10_000)", Files(data.TABULAR, 12), 12, _TABULAR, _SHORT, shuffle=True
    ),
    _Workload("tabular-gzip", "the same, gzip", Files(data.TABULAR_GZIP, 8), 5, None, _SHORT_GZIP),
    _Workload("mnist", "784 raw bytes and two int64s", Files(data.MNIST, 24), 10, _MNIST, _MNIST),
    _Workload("tokens", "128 to 1,023 int64s, padded", Files(data.TOKENS, 8), 6, _TOKENS, _TOKENS),
    _Workload("jpeg", "90 KB JPEGs kept as bytes", _PHOTOS, 2.5, _PHOTOS, _PHOTOS),
    _Workload("jpeg-decode", "JPEGs decoded to 224×224", _TO_DECODE, 1.1, _TO_DECODE, _TO_DECODE, "decode"),
    _Workload("csv", "CSV: an int, 8 floats, 3 strings", Files(data.TABLE, 3), 8, None, None, "csv"),
    _Workload("strings", "40 short strings", Files(data.STRING_FEATURES, 4), 1.5, None, None),
]


def _local_rows():
    for name, title, work, target, for_grain, for_tfrecord, function, shuffle in _WORKLOADS:
        options = {"shuffle": True} if shuffle else {}
        ours, summary = our_side(function, work, **options), "thumbnails" if function == "decode" else "checksum"
        peers = [
            Side(f"tf.data, {kind} reads", f"tfdata.{function}", work, options | {"parallel_reads": kind == "parallel"})
            for kind in ("sequential", "parallel")
        ]
        yield Row(name, title, ours, peers, speed(target), summary)

        options = options | {"decodes": function == "decode"}
        for loader, less in (("grain", for_grain), ("tfrecord", for_tfrecord)):
            if less:
                peers = [
                    Side(f"{loader}, {count} workers", f"loaders.with_{loader}", less, options | {"workers": count})
                    for count in (0, 2)
                ]
                yield Row(f"{loader}-{name}", title, ours, peers, speed(None), summary)


def _thread_rows():
    """The loop's share of the CPU time bounds how many cores a pipeline can use, and so does any other thread's."""
    measures = [Measure("loop_percent", "% on loop", at_most=5), Measure("busiest_percent", "% on busiest")]
    for name, title, work, _, _, _, function, shuffle in _WORKLOADS:
        for cores in (2, 16, 128) if function != "decode" else ():
            ours = our_side(function, work, cores=cores, **({"shuffle": True} if shuffle else {}))
            yield Row(f"threads-{name}-{cores}", f"{title}, with {cores} reported cores", ours, [], measures)


def _global_shuffle_rows():
    for name, title, work in [
        ("tabular", "local tabular records", Files(data.TABULAR, 8)),
        ("jpeg", "local JPEGs", Files(data.PHOTOS, 4)),
        ("jpeg-http", "JPEGs in 8 remote shards", Files(data.PHOTOS, store="http")),
    ]:
        ours = our_side("parse", work, global_shuffle=True, seed=7)
        streaming = Side("shuffle(10_000)", "ours.parse", work, {"shuffle": True})
        yield Row(f"global-shuffle-{name}", f"global_shuffle=True on {title}", ours, [streaming], speed(None))


GROUPS = [_local_rows, _thread_rows, _global_shuffle_rows]
