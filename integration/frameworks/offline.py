"""Runs Python in a network namespace that has only loopback, with the settings that keep Ray and TFDS to themselves.

Left alone, Ray asks DNS and the clouds' metadata addresses, even with its usage statistics off, and TFDS may ask GCS.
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
OFFLINE_PYTHON = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), sys.executable, "-m"]
OFFLINE_PYTHON += ["integration.frameworks.offline"]
MARKER = "AIORECORDS_IS_OFFLINE"


def run_offline(*arguments, timeout_seconds=400):
    """The output of `python *arguments`. It fails where no namespace can be made."""
    # Short, because the paths of Ray's sockets start with it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        return run(
            *OFFLINE_PYTHON,
            *arguments,
            timeout_seconds=timeout_seconds,
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )


def check_offline():
    """Call this before starting Ray."""
    _check_namespace()
    assert (Path.home() / "ray_bootstrap_config.yaml").exists(), "Start this through run_offline()."


def import_tfds():
    """TFDS, with its GCS look-ups off. A program that is not in the namespace yet starts again in it."""
    if MARKER not in os.environ:
        os.execvp(OFFLINE_PYTHON[0], [*OFFLINE_PYTHON, *sys.orig_argv[1:]])
    _check_namespace()
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds


def _check_namespace():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "Start this through run_offline()."


if __name__ == "__main__":
    _check_namespace()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))  # ip link set lo up
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | {MARKER: "1"})
