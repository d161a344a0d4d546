"""Fuzz the parsers: `make fuzz`. Each target keeps its corpus, its log and any finding in the scratch folder."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from integration.fuzz import build, targets
from integration.servers.install import scratch


def main():
    parser = argparse.ArgumentParser(prog="python -m integration.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(targets.NAMES)}; by default all")
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many targets run at once")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(targets.NAMES):
        parser.error(f"there is no target {min(unknown)!r}")
    folder = scratch() / "fuzz"
    build.sanitized_copy(folder / "tree", "clang", "-fsanitize=fuzzer-no-link")
    with ThreadPoolExecutor(options.jobs) as threads:
        passed = list(threads.map(lambda name: fuzz(name, folder, options.seconds), options.targets or targets.NAMES))
    return 0 if all(passed) else 1


def fuzz(name, folder, cpu_seconds):
    """Run one target, print a line about it, and say whether it found nothing."""
    own, tree = folder / name, folder / "tree"
    own.mkdir(exist_ok=True)
    (own / "work.json").unlink(missing_ok=True)
    runtime = Path(importlib.util.find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so"
    command = [sys.executable, "-m", "integration.fuzz.worker", name, own, str(cpu_seconds)]
    with open(own / "log", "wb") as log:
        status = subprocess.call(command, cwd=tree, env=build.environment(tree, runtime), stdout=log, stderr=log)
    if status:
        print(f"{name:18}FAILED: see {own / 'log'}", flush=True)
    else:
        work = json.loads((own / "work.json").read_text())
        print(f"{name:18}{work['cpu_seconds']:6.0f} s of CPU{work['executions']:12,} inputs, no finding", flush=True)
    return status == 0


if __name__ == "__main__":
    sys.exit(main())
