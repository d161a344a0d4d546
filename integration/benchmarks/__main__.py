"""Measure aiorecords beside its peers, and print each ratio against its target.

Imports are off the clock, except in the start-up row. Building the pipeline, listing and connecting are on it.
A missed target is printed. Only a row that cannot run, or that delivers wrong values, makes the exit status 1.
"""

import argparse
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import shlex
import sys
import tempfile
from pathlib import Path

from integration.servers.install import scratch

from . import chart
from .auditions import Auditions
from .rows import all_rows
from .runner import Runner, TrialError
from .stores import Stores

PACKAGES = ("numpy", "aiohttp", "tensorflow-cpu", "torch", "grain", "tfrecord", "obstore")


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m integration.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="names or patterns, such as tabular or 'remote-*-s3' (default: all)")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--runs", type=int, default=3, help="runs of each side (default: 3)")
    parser.add_argument("--json", type=Path, default=scratch() / "bench.json", help="where every run's figures go")
    parser.add_argument("--retune", action="store_true", help="try each peer's settings again")
    parser.add_argument("--ours-only", action="store_true", help="run no peer, and show what our process prints")
    parser.add_argument(
        "--under",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="run our side alone and unchecked under a profiler, such as 'perf record -g'",
    )
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    rows = all_rows()
    patterns = [pattern for argument in options.rows for pattern in argument.split(",")] or ["*"]
    for pattern in patterns:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row matches {pattern!r}: see --list")
    options.rows = [row for row in rows if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns)]
    return options


def keep_clients_on_loopback():
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"], os.devnull))
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1", DO_NOT_TRACK="1")


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        **{package: importlib.metadata.version(package) for package in PACKAGES},
    }


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def describe(measure, peer):
    times = "×" if peer and not measure["is_difference"] else ""
    cells = [f"{number(measure['ours']):>11} {measure['unit']:<9}"]
    if "score" in measure:
        spread = f"({number(measure['lowest'])}-{number(measure['highest'])})"
        cells.append(f"{number(measure['score']) + times:>7} {spread:<14}")
    if "met" in measure:
        target = f"≥ {measure['at_least']:g}" if measure["at_least"] else f"≤ {measure['at_most']:g}"
        cells.append(f"{target + times:<8} {'met' if measure['met'] else 'MISSED':<6}")
    elif peer:
        cells.append(f"{'no target':<15}")
    if peer:
        cells.append(f"{number(measure['peer']):>11} {peer}")
    return " ".join(cells)


def main():
    options = parse_options()
    if options.list:
        print("\n".join(f"{row.name:<29}{row.title}" for row in options.rows))
        return 0
    keep_clients_on_loopback()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # An installed package starts from its bytecode, and so must a checkout.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    report = {"machine": describe_machine(), "runs": options.runs, "rows": {}}
    print(", ".join(f"{name} {value}" for name, value in report["machine"].items()))
    print(f"{'row':<29}{'aiorecords':>11}{'':<11}{f'median of {options.runs} (range)':<23}{'target':<16}{'peer':>11}")
    with tempfile.TemporaryDirectory(dir=scratch()) as folder, Stores(Path(folder)) as stores:
        ours_only = options.ours_only or bool(options.under)
        auditions = Auditions(scratch() / "bench-settings.json", report["machine"], forget=options.retune)
        runner = Runner(stores, folder, auditions, runs=options.runs, ours_only=ours_only, wrapper=options.under)
        for row in options.rows:
            try:
                result = runner.measure(row)
                lines = [describe(measure, result["peer"]) for measure in result["measures"]]
            except TrialError as error:
                result = {"error": str(error)}
                lines = [f"FAILED: {error}"]
            print("\n".join(f"{row.name:<29}{line}" for line in lines), flush=True)
            report["rows"][row.name] = {"title": row.title, **result}
            options.json.write_text(json.dumps(report, indent=1))
    if svg := chart.draw(report):
        options.json.with_suffix(".svg").write_text(svg, encoding="utf-8")
        print(f"The chart is in {options.json.with_suffix('.svg')}.")
    print(f"Every run's figures are in {options.json}.")
    return int(any("error" in result for result in report["rows"].values()))


if __name__ == "__main__":
    sys.exit(main())
