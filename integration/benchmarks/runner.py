"""Runs the sides of a row in turn, each in a fresh process, and refuses the figures of one that gave wrong values."""

import dataclasses
import json
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from integration.servers.install import CHECKOUT

from . import values

TRIAL_SECONDS = 300


class TrialError(Exception):
    """A side could not run, or delivered something other than the data."""


class Runner:
    def __init__(self, stores, folder, auditions, *, runs, ours_only=False, wrapper=()):
        self._auditions = auditions
        self._stores = stores
        self._folder = folder
        self._runs = runs
        self._ours_only = ours_only
        self._wrapper = wrapper

    def measure(self, row):
        """The row's result, as plain JSON values."""
        # A profile should show the timed pass alone.
        summary = None if self._wrapper else row.summary
        ours = [self._trial(row.ours, summary)]
        peers, tried = [] if self._ours_only else row.peers, {}
        if len(peers) > 1 and not row.slowest_peer:
            tried = self._auditions.speeds(row, self._audition)
            peers = [max(peers, key=lambda side: tried[side.label])]
        runs = {peer.label: [self._trial(peer, summary)] for peer in peers}
        for _ in range(self._runs * row.repeats - 1):
            ours.append(self._trial(row.ours))
            for peer in peers:
                runs[peer.label].append(self._trial(peer))
        speeds = {label: statistics.median(run["records_per_second"] for run in runs[label]) for label in runs}
        label = min(speeds, key=speeds.get, default=None)
        theirs = runs.get(label, [])
        return {
            "peer": label,
            "peers_tried": speeds if row.slowest_peer else tried,
            "measures": [_score(measure, ours, theirs, needs_peer=bool(row.peers)) for measure in row.measures],
            "runs": {"ours": ours, "peer": theirs},
        }

    def _audition(self, side):
        """The speed of one of a peer's settings, on part of the work, since the worse one can take minutes."""
        return self._trial(dataclasses.replace(side, work=side.work.part()))["records_per_second"]

    def _trial(self, side, summary=None):
        arguments = side.work.arguments(self._stores) | side.options
        job = {"side": side.function, "arguments": arguments, "summary": summary, "cores": side.cores}
        if summary:
            job["check_arguments"] = side.work.sample().arguments(self._stores) | side.options | _one_quick_pass(side)
        run, spawned_at = self._spawn(side, job)

        records = side.work.records * side.options.get("epochs", 1)
        if run["records"] != records:
            raise TrialError(f"{side.label} delivered {run['records']:,} records of {records:,}")
        if "summary" in run and not values.agree(run.pop("summary"), side.work.sample().summary(summary)):
            raise TrialError(f"{side.label} delivered WRONG VALUES")
        run["records_per_second"] = records / run["seconds"]
        if "source" in arguments:
            megabytes = sum(arguments["source"]["sizes"]) * side.options.get("epochs", 1) / 1e6
            run["mb_per_second"] = megabytes / run["seconds"]
            for name in {"cpu_seconds", "loop_seconds"} & run.keys():
                run[f"{name}_per_gb"] = 1000 * run[name] / megabytes
        if "first_batch_at" in run:
            run["start_seconds"] = run.pop("first_batch_at") - spawned_at
            run["starts_per_second"] = 1 / run["start_seconds"]
        return run

    def _spawn(self, side, job):
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            result, job_file, log = (Path(folder, name) for name in ("result.json", "job.json", "log"))
            job_file.write_text(json.dumps(job | {"result": str(result)}))
            command = [*self._wrapper, sys.executable, "-m", f"{__package__}.trial", job_file]
            # Sides write their caches and output in the temporary folder, which goes when they end.
            environment = os.environ | {"TMPDIR": folder}
            with log.open("w") as file:
                output = None if self._ours_only else file
                spawned_at = time.monotonic()
                try:
                    subprocess.run(
                        command,
                        cwd=CHECKOUT,
                        env=environment,
                        stdout=output,
                        stderr=output,
                        timeout=TRIAL_SECONDS,
                        check=True,
                    )
                except subprocess.TimeoutExpired:
                    raise TrialError(f"{side.label} did not finish in {TRIAL_SECONDS} s") from None
                except subprocess.CalledProcessError as error:
                    reason = log.read_text().strip().rpartition("\n")[2] or f"exit status {error.returncode}"
                    raise TrialError(f"{side.label} could not run: {reason}") from None
            return json.loads(result.read_text()), spawned_at


def _one_quick_pass(side):
    return {name: value for name, value in {"epochs": 1, "step": None}.items() if name in side.options}


def _score(measure, ours, theirs, *, needs_peer):
    ours, theirs = ([run[measure.figure] for run in runs] for runs in (ours, theirs))
    result = measure._asdict() | {"ours": statistics.median(ours)}
    if needs_peer and not theirs:
        return result
    # Ratios of neighbouring runs, since the machine's speed drifts.
    scores = list(map(operator.sub if measure.is_difference else operator.truediv, ours, theirs)) if theirs else ours
    score = statistics.median(scores)
    result |= {"score": score, "lowest": min(scores), "highest": max(scores)}
    if theirs:
        result["peer"] = statistics.median(theirs)
    if measure.at_least is not None:
        result["met"] = score >= measure.at_least
    if measure.at_most is not None:
        result["met"] = score <= measure.at_most
    return result
