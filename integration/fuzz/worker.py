"""One process of libFuzzer on one target: `worker TARGET FOLDER CPU_SECONDS`.

libFuzzer's own limits go by the wall clock, so a busy or suspended machine would end a run early and report false
hangs. These go by CPU time.
"""

import ctypes
import faulthandler
import hashlib
import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import atheris

from integration.fuzz import targets
from integration.fuzz.build import ROOT
from integration.fuzz.mutation import mutated_json

MAX_INPUT_BYTES = 4096
MAX_MEMORY_MIB = 2048
MAX_INPUT_CPU_SECONDS = 10
MAX_INPUT_WAKEUPS = 120


class Meter:
    """Counts the work, ends the run when its time is used, and aborts on a hang, so that libFuzzer keeps the input."""

    def __init__(self, check, folder, cpu_seconds):
        self._check = check
        self._folder = folder
        self._cpu_seconds = cpu_seconds
        self._started = time.process_time()
        self._executions = 0
        # A handler written in Python would never run while C code spins.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGPROF, libc.abort)
        faulthandler.register(signal.SIGPROF, chain=True)
        threading.Thread(target=self._watch, daemon=True).start()

    def run(self, data):
        signal.setitimer(signal.ITIMER_PROF, MAX_INPUT_CPU_SECONDS)
        try:
            self._check(data)
        except Exception:
            # Left to libFuzzer, the traceback would be buried under a hundred frames of the interpreter's own.
            traceback.print_exc()
            (path := self._folder / f"crash-{hashlib.sha1(data).hexdigest()}").write_bytes(data)
            print(f"The input is in {path}", file=sys.stderr, flush=True)
            os._exit(1)
        self._executions += 1

    def _watch(self):
        wakeups = 0
        while wakeups < MAX_INPUT_WAKEUPS:
            before = self._executions
            time.sleep(1)
            wakeups = wakeups + 1 if self._executions == before else 0
            used = time.process_time() - self._started
            (self._folder / "work.json").write_text(json.dumps({"cpu_seconds": used, "executions": self._executions}))
            if used >= self._cpu_seconds and not wakeups:
                os._exit(0)
        signal.raise_signal(signal.SIGPROF)


def main(name, folder, cpu_seconds):
    with atheris.instrument_imports(include=["aiorecords"], exclude=_other_modules(name)):
        target = targets.load(name)
    logging.disable()
    # libFuzzer ends the process without running clean-ups, so the next run removes this one's temporary files.
    tempfile.tempdir = str(folder / "temporary")
    shutil.rmtree(tempfile.tempdir, ignore_errors=True)
    os.mkdir(tempfile.tempdir)
    corpus = folder / "corpus"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        changed = mutated_json(data, seed) if getattr(target, "STARTS_WITH_JSON", False) and seed % 4 else None
        return atheris.Mutate(data, max_size) if changed is None else changed[:max_size]

    flags = [f"-max_len={MAX_INPUT_BYTES}", f"-rss_limit_mb={MAX_MEMORY_MIB}", f"-artifact_prefix={folder}/"]
    flags += ["-timeout=1000000", "-report_slow_units=1000000", "-detect_leaks=0", "-len_control=0"]
    meter = Meter(target.check, folder, cpu_seconds)
    atheris.Setup([name, *flags, str(corpus)], meter.run, custom_mutator=mutate)
    atheris.Fuzz()


def _other_modules(name):
    package = ROOT / "aiorecords"
    modules = [".".join(path.relative_to(package).with_suffix("").parts) for path in package.rglob("*.py")]
    return [f"aiorecords.{module}" for module in modules if not module.startswith(targets.GUIDES[name])]


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
