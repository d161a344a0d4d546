"""Threads and workers follow the cores that the process may use."""

import os
import threading

import pytest

import aiorecords as ar
from aiorecords.engine.run import Run
from aiorecords.runtime import cores

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000", "cpu/job/cpu.cfs_period_us": "100000"}


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """Makes this look like a host of 64 cores with an affinity mask of 6, in these control groups."""

    def limit(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(cores, "_MOUNT", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    return limit


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, 6),
        ("0::/", {"cpu.max": "max 100000"}, 6),
        ("0::/", {"cpu.max": "900000 100000"}, 6),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "1000 0"}, 6),
        ("nonsense", {"cpu.max": "200000 100000"}, 2),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "100000 50000"}, 2),
        ("3:cpu,cpuacct:/docker/0f", {"cpu/cpu.cfs_quota_us": 200000, **V1_PERIOD}, 2),
        ("3:cpu,cpuacct:/job", {"cpu/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_quota_us": 300000, **V1_PERIOD}, 3),
        ("4:cpuset:/job\n3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_quota_us": 300000, **V1_PERIOD}, 6),
    ],
)
def test_the_tightest_limit_counts(limit, membership, files, expected):
    limit(membership, files)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(("files", "expected"), [({}, 6), ({"cpu.max": "300000 100000"}, 3)])
def test_a_pipeline_has_a_thread_for_each_usable_core(limit, files, expected):
    def thread_of(number):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            all_at_once.wait(30)
        return threading.get_ident()

    limit("0::/", files)
    seen, all_at_once = set(), threading.Barrier(expected)
    assert len(set(ar.range(200).map(thread_of, threads="auto"))) == expected
    assert Run().cpu.size == expected
