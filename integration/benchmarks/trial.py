"""One side of one row, in a process of its own: `python -m integration.benchmarks.trial JOB.json`.

A side is a function that takes the job's arguments, does what stays off the clock (imports, a first epoch), and
returns a Trial. Only `Trial.run` is timed. Values are checked afterwards, in a further pass over one copy of the data.
"""

import atexit
import contextlib
import importlib
import json
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from . import threads, values

STEP_SECONDS = 0.020
WATCH_SECONDS = 0.1


class Trial(NamedTuple):
    run: Callable  # Does the work, and returns figures that include "records".
    batches: Callable | None  # Gives the same work's output as dicts of columns. None if it has no output.


def over_batches(build, *, step=None):
    """A Python loop over the dicts of columns that `build()` gives, which may sleep or spin for each."""

    def run():
        records, busy_seconds, first = 0, 0.0, None
        for batch in build():
            if first is None:
                first = {"first_batch_at": time.monotonic(), "first_batch_mb": peak_mb()}
            records += len(next(iter(batch.values())))
            if step:
                busy_seconds += _take_step(step)
        waiting = 1 - busy_seconds / (time.monotonic() - first["first_batch_at"])
        return {"records": records, "waiting_percent": 100 * waiting, **first}

    return Trial(run, build)


def over_elements(build):
    """A Python loop over the single values that `build()` gives."""

    def run():
        records = 0
        for _ in build():
            records += 1
        return {"records": records}

    return Trial(run, lambda: ({"value": [value]} for value in build()))


def _take_step(step):
    started = time.monotonic()
    if step == "sleep":
        time.sleep(STEP_SECONDS)
    while time.monotonic() - started < STEP_SECONDS:
        pass
    return time.monotonic() - started


def output_path(folder):
    """For a file that goes when this process ends. Without a `folder` it is on the scratch disk."""
    own = tempfile.mkdtemp(dir=folder)
    atexit.register(shutil.rmtree, own)
    return f"{own}/written.tfrecord"


def peak_mb(process="self"):
    # Not getrusage: its peak is inherited from the process that started this one.
    (line,) = (line for line in Path(f"/proc/{process}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def counting_workers(trial):
    """Adds the sum of the peaks of this process and its descendants. Memory that they share counts for each."""
    import psutil

    peaks, is_over = {}, threading.Event()

    def watch():
        while not is_over.wait(WATCH_SECONDS):
            for worker in psutil.Process().children(recursive=True):
                with contextlib.suppress(OSError, ValueError):  # It has just ended.
                    peaks[worker.pid] = peak_mb(worker.pid)

    def run():
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        result = trial.run()
        is_over.set()
        watcher.join()
        if not peaks:
            raise RuntimeError("No worker was seen.")
        return result | {"all_peaks_mb": peak_mb() + sum(peaks.values())}

    return trial._replace(run=run)


def main(job):
    module, function = job["side"].rsplit(".", 1)
    side = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    if job["cores"]:
        threads.report_cores(job["cores"])
    trial = side(**job["arguments"])
    modules, clocks = set(sys.modules), threads.ThreadClocks()
    started, cpu_started = time.monotonic(), time.process_time()
    result = trial.run()
    result |= {"seconds": time.monotonic() - started, "cpu_seconds": time.process_time() - cpu_started}
    result |= clocks.figures(result["cpu_seconds"])
    result |= {"peak_mb": peak_mb(), "imported_on_the_clock": sorted(set(sys.modules) - modules)}
    if job["summary"] and trial.batches:
        result["summary"] = getattr(values, job["summary"])(side(**job["check_arguments"]).batches())
    Path(job["result"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
