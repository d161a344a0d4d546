"""Speed and memory at ten times the size."""

import dataclasses

from .. import data
from .row import Elements, Files, Measure, Row, Side, our_side


def _memory_rows():
    # Remote, and more than twice the memory budget, so that prefetching is at its full depth on both sides.
    work = Files(data.PHOTOS_TENTH_SHARD, 8, "http")
    for name, ours in [
        ("shards", our_side("parse", work._replace(copies=80))),
        ("shard-size", our_side("parse", work._replace(data=data.PHOTOS_ONE_SHARD))),
        ("epochs", our_side("parse", work, epochs=10)),
    ]:
        title = f"peak memory with ten times the {name.replace('-', ' ')}"
        peer = Side("8 shards of 72 MB, once", "ours.parse", work)
        yield Row(f"memory-{name}", title, ours, [peer], [Measure("peak_mb", "MB", at_most=1.15)])


def _scale_rows():
    base = our_side("through_workers", Files(data.TABULAR, 8), workers=2)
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


def _many_rows():
    ours = Side("aiorecords", "many.first_record", Elements(1_000_000, None))
    measures = [Measure("seconds", "s", at_most=5), Measure("peak_mb", "MB", at_most=200 * 2**20 / 1e6)]
    yield Row("many-shards", "a rank's first record from a glob of a million local shards", ours, [], measures)
    ours = Side("aiorecords", "many.mix_states", Elements(2000, None))
    yield Row("many-sources", "state_dict() on a mix of 500 sources", ours, [], [Measure("state_ms", "ms", at_most=1)])


GROUPS = [_memory_rows, _scale_rows, _many_rows]
