"""Small things done often."""

import numpy as np

from .. import data, schemas
from .row import Elements, Files, Measure, Row, Side, speed

NO_SLOWER = [*speed(1), Measure("cpu_seconds", "CPU s", at_most=1)]


def _windows(count):
    return {"value": np.arange(count)[:, None] + np.arange(schemas.WINDOW)}


def _rows(count):
    return {"value": np.arange(count)}


def _small_rows():
    for name, title, function, work, options in [
        ("windows", "window(32, 1).flat_map(batch)", "windows", Elements(40_000, _windows), {}),
        ("flat-map", "flat_map over datasets of 4 rows", "tiny_datasets", Elements(200_000, _rows), {"cycle": 1}),
        ("interleave", "interleave of 4 such", "tiny_datasets", Elements(200_000, _rows), {"cycle": 4}),
        ("decode-csv", "decode_csv on single lines", "single_lines", Files(data.TABLE_SHORT), {}),
        ("parse-example", "parse_example on single tabular records", "single_records", Files(data.TABULAR_SHORT), {}),
    ]:
        peers = [
            Side(f"tf.data, {kind}", f"small_tfdata.{function}", work, options | {"parallel": kind == "parallel"})
            for kind in ("sequential", "parallel")
            if kind == "sequential" or name not in ("windows", "flat-map")
        ]
        ours = Side("aiorecords", f"small_ours.{function}", work, options)
        yield Row(f"small-{name}", title, ours, peers, NO_SLOWER)


GROUPS = [_small_rows]
