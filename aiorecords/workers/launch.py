"""Starting a worker: its command line, its environment and the descriptors that it shares with its parent."""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
import threading
from typing import NamedTuple

from aiorecords.workers.child import COUNT_BYTES, PROGRESS_BYTES

_BOOTSTRAP = (
    "import sys; package = sys.modules['_aiorecords_worker'] = type(sys)('_aiorecords_worker'); "
    "package.__path__ = sys.argv[1:2]; del sys, package; __import__('_aiorecords_worker.child').child.main()"
)
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# By default glibc returns the memory of each chunk's results to the OS, and the next chunk faults it in again.
_MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}

# A fork during a launch would inherit the worker's end of the socket, and the pipe whose closing Popen waits for.
_launching = threading.RLock()
os.register_at_fork(
    before=_launching.acquire,
    after_in_parent=_launching.release,
    after_in_child=_launching._at_fork_reinit,  # type: ignore[attr-defined]
)


class ChildProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    sock: socket.socket
    slot_fds: list[int]
    progress_fd: int | None


def launch(slots: int, cleanup: contextlib.ExitStack) -> ChildProcess:
    """Start a worker, whose descriptors `cleanup` will close. On Linux it is killed when the calling thread ends."""
    slot_fds = []
    progress_fd = None
    with contextlib.suppress(OSError, AttributeError):
        for _ in range(slots):
            slot_fds.append(_own_fd(os.memfd_create("aiorecords"), cleanup))
            cleanup.callback(os.ftruncate, slot_fds[-1], 0)  # frees the memory even if a fork holds the file
    with contextlib.suppress(OSError):
        fd = _own_fd(_anonymous_file(), cleanup)
        os.pwrite(fd, bytes(PROGRESS_BYTES + COUNT_BYTES), 0)
        progress_fd = fd

    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    with _launching, contextlib.ExitStack() as child_fds:
        sock, other_end = socket.socketpair()
        cleanup.enter_context(sock)
        for end in (sock, other_end):
            end.setblocking(True)  # whatever socket.setdefaulttimeout says
        fds = [_own_fd(other_end.detach(), child_fds), -1 if progress_fd is None else progress_fd, *slot_fds]
        process = subprocess.Popen(
            [sys.executable, *flags, "-P", "-c", _BOOTSTRAP, _FOLDER, *map(str, [os.getpid(), *fds])],
            stdin=subprocess.DEVNULL,
            pass_fds=[fd for fd in fds if fd >= 0],
            env=_environment(),
            # Terminal signals never reach it, and one signal to its group also kills its own children.
            start_new_session=True,
        )
    return ChildProcess(process, sock, slot_fds, progress_fd)


def _environment() -> dict[str, str]:
    # Most of these libraries follow OMP_NUM_THREADS unless their own setting is there, so a user's value goes to all.
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or "1"
    return {**dict.fromkeys(_THREAD_LIMITS, threads), **_MALLOC_SETTINGS, **os.environ}


def _anonymous_file() -> int:
    try:
        return os.memfd_create("aiorecords")
    except (OSError, AttributeError):
        import tempfile

        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())


def _own_fd(fd: int, cleanup: contextlib.ExitStack) -> int:
    """Move `fd` above 2, for `cleanup` to close. If the parent has closed its stdout, `fd` could be the worker's."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
    cleanup.callback(os.close, moved)
    return moved
