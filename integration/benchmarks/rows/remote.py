"""Reading remote files."""

from .. import data
from .row import Files, FirstRecords, Measure, Row, Side, our_side, speed


def _remote_rows():
    downloads = [
        ("small", "256 shards of 260 KB", data.SMALL_SHARDS, 0.75),
        ("large", "8 shards of 90 MB", data.PHOTOS, 0.85),
        ("single", "one shard of 720 MB", data.PHOTOS_ONE_SHARD, 0.85),
    ]
    for store in ("http", "s3", "gs"):
        for name, title, shards, target in downloads:
            work = Files(shards, store=store)
            bare = Side("bare download", "peers.download", work)
            measures = [Measure("mb_per_second", "MB/s", target)]
            yield Row(f"remote-{name}-{store}", title, our_side("parse", work), [bare], measures)
            # obstore reads GCS through the XML API, and we through the JSON one, so that would compare two servers.
            if store != "gs":
                peers = [
                    Side(f"obstore, {label}", "peers.obstore_download", work, {"streams": label == "streamed"})
                    for label in ("streamed", "whole ranges")
                ]
                measures = [Measure("mb_per_second", "MB/s")]
                yield Row(f"obstore-{name}-{store}", title, our_side("parse", work), peers, measures)
        for step, limit in (("sleep", 5), ("spin", 25)):
            ours = our_side("parse", Files(data.PHOTOS, store=store), step=step)
            measures = [Measure("waiting_percent", "% waiting", at_most=limit)]
            yield Row(f"remote-{step}-{store}", f"8 shards of 90 MB, a 20 ms step that {step}s", ours, [], measures)


def _scheduler_rows():
    work = FirstRecords(Files(data.TABULAR_LONG, 8, "http-slow"), 7168)
    bare = Side("bare download of those bytes", "scheduling.download_first", work)
    for name, how, limit in (("slow-link", "take", 3), ("slow-link-loop", "a loop that stops", None)):
        ours = Side("aiorecords", "scheduling.first_batches", work, {"takes": how == "take"})
        title = f"the first 5 MB over a link of 12 MB/s, with {how}"
        yield Row(name, title, ours, [bare], [Measure("seconds", "s", at_most=limit)], summary=None)
    work = FirstRecords(Files(data.TABULAR_LONG, 16, "http"), 2_048_000)
    ours, alone = (
        Side(label, "scheduling.weighted_mix", work, {"sources": sources})
        for label, sources in (("aiorecords", 100), ("the heavy source alone", 1))
    )
    yield Row("weighted-mix", "a mix of 100 sources, one with 90% of the weight", ours, [alone], speed(0.5), None)
    work = Files(data.SMALL_SHARDS, 2, "http-throttling")
    bare = Side("bare download, 8 at a time", "peers.download", work, {"at_once": 8})
    title = "512 shards of 260 KB from a store that refuses more than 8 requests at once"
    yield Row("throttling", title, our_side("parse", work), [bare], [Measure("seconds", "s", at_most=1.4)])


def _https_rows():
    work = Files(data.PHOTOS, 4, "s3-tls")
    loop = Side("blocking recv_into loop", "sockets.receive_loop", work)
    cost = [Measure("cpu_seconds_per_gb", "CPU s/GB", at_most=1.4)]
    yield Row("https-cpu", "CPU time for 32 shards of 90 MB over TLS", our_side("parse", work), [loop], cost)
    shares = [Measure("busiest_percent", "% of CPU", at_most=40), Measure("loop_percent", "% on loop")]
    title = "the busiest thread's share of that, with 16 reported cores"
    yield Row("https-busiest-thread", title, our_side("parse", work, cores=16), [], shares)


def _tls_client_rows():
    """The other ways to receive, beside the one that is used."""
    clients = [
        ("aiohttp", "aiohttp on one loop", "with_aiohttp", {"loops": 1}),
        ("loops", "aiohttp on two loops", "with_aiohttp", {"loops": 2}),
        ("aiofastnet", "aiohttp on aiofastnet", "with_aiohttp", {"loops": 1, "is_patched": True}),
        ("obstore", "obstore", "with_obstore", {}),
        ("awscrt", "awscrt", "with_awscrt", {}),
    ]
    rate, cost = Measure("mb_per_second", "MB/s"), Measure("cpu_seconds_per_gb", "CPU s/GB")
    for suffix, title, work, measures in [
        ("", "a bare download over TLS", Files(data.PHOTOS, 2, "s3-tls"), [rate, cost]),
        ("-spin", "the same, beside a thread that keeps the GIL", Files(data.TABULAR_SHORT, 1, "s3-tls"), [rate]),
    ]:
        ours = Side("aiorecords", "tls_clients.ours", work, {"spins": bool(suffix)})
        for name, label, function, options in clients:
            peer = Side(label, f"tls_clients.{function}", work, ours.options | options)
            yield Row(f"tls-{name}{suffix}", title, ours, [peer], measures)


def _cost_rows():
    measures = [Measure("cpu_seconds_per_gb", "CPU s/GB"), Measure("loop_seconds_per_gb", "loop s/GB")]
    for name, shards, copies in (("jpeg", data.PHOTOS, 4), ("tabular", data.TABULAR_LONG, 24)):
        for store, title in (("s3-direct", "in the clear"), ("s3-tls", "over TLS")):
            ours = our_side("parse", Files(shards, copies, store))
            yield Row(f"cost-{name}-{store}", f"CPU time for {name} records from S3, {title}", ours, [], measures)


GROUPS = [_remote_rows, _scheduler_rows, _https_rows, _tls_client_rows, _cost_rows]
