"""Runs Python in a network namespace that has only loopback, with the settings that keep Ray to itself.

Left alone, Ray asks DNS and the clouds' metadata addresses, even with its usage statistics off.
"""

import fcntl
import os
import socket
import struct
import sys
import tempfile
from pathlib import Path

from integration.frameworks.support import run

SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def run_offline(*arguments, timeout_seconds=400):
    """The output of `python *arguments`. It fails where no namespace can be made."""
    # Short, because the paths of Ray's sockets start with it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        return run(
            *(*unshare, sys.executable, "-m", __name__, *arguments),
            timeout_seconds=timeout_seconds,
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )


def check_offline():
    """Call this before starting Ray."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "Start this through run_offline()."
    assert (Path.home() / "ray_bootstrap_config.yaml").exists(), "Start this through run_offline()."


if __name__ == "__main__":
    check_offline()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))  # ip link set lo up
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
