"""How many cores, and how much memory, this process may really use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The least of the machine's cores, the affinity mask and the CPU quota of the container, job or service."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas(_MOUNT, _MEMBERSHIP)])


def usable_memory() -> int:
    """The lesser of the machine's memory and the limit of the container, job or service, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for top, controller, name in ((_MOUNT, "", "memory.max"), (_MOUNT / "memory", "memory", "memory.limit_in_bytes")):
        for group in _groups(_MEMBERSHIP, controller):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((top / group / name).read_text()))
    return min(limits)


@functools.cache  # Some callers ask for every batch.
def _quotas(mount: Path, membership: Path) -> list[int]:
    """The CPU quotas, in cores, of the process's cgroups and their ancestors."""
    quotas = []
    for top, controller, names in (
        (mount, "", ["cpu.max"]),  # version 2
        (mount / "cpu", "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
    ):
        for group in _groups(membership, controller):
            with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                quota, period = map(int, " ".join((top / group / name).read_text() for name in names).split())
                if quota > 0 and period > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


def _groups(membership: Path, controller: str) -> Iterator[Path]:
    yield Path()  # In a container, the mount is its own group, whatever the host calls it.
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from [own, *own.parents][:-1]
