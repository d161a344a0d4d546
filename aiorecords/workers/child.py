"""The program that a worker runs: load the functions, then process chunks one at a time.

A worker loads this folder as the package `_aiorecords_worker`, so that it does not pay for importing numpy and
asyncio through the root of `aiorecords`. This module, and those that it uses, therefore import only each other, by
relative name.
"""

import atexit
import contextlib
import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .imports import restore_imports
from .ipc import NO_SLOT, IpcChannel, IpcMessage
from .limits import Limiter, TaskLimits, TaskMeter, rough_bytes
from .steps import Step, add_note, apply_steps

if TYPE_CHECKING:
    from .pickling import Codec, Pickled

# The first item of each response.
READY, NOT_READY, APPLIED, BAD_ELEMENT, BAD_RESULT = range(5)

# The progress file holds what `ElementTracker` writes, and then the parent's count of abandoned chunks.
PROGRESS_BYTES = 16
COUNT_BYTES = 8
_PR_SET_PDEATHSIG = 1


class AbandonedFlag:
    """A `StopFlag` that is set once the parent no longer wants the running chunk, whose number is `chunk`."""

    def __init__(self, fd: int) -> None:
        self.chunk = 0
        self._count = memoryview(bytes(COUNT_BYTES)).cast("Q")
        # Mapped, since a system call for each element would be slow. The parent has written the page, so it exists.
        with contextlib.suppress(OSError, ValueError):
            if fd >= 0:
                self._count = memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_READ))[PROGRESS_BYTES:].cast("Q")

    def is_set(self) -> bool:
        return self.chunk < self._count[0]


class ElementTracker:
    """Records which element is running, in a file that the parent can read even if this process is stuck or dead."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._chunks = 0
        self._started = 0

    def track(self, elements: list[Any]) -> Iterator[Any]:
        for element in elements:
            self._started += 1
            self._write()
            yield element

    def end_chunk(self) -> None:
        self._chunks += 1
        self._started = 0
        self._write()

    def _write(self) -> None:
        os.pwrite(self._fd, (self._chunks << 64 | self._started).to_bytes(PROGRESS_BYTES), 0)


def running_index(progress: bytes) -> int | None:
    """The index in its chunk of the element that was running when `progress` was written, if any was."""
    started = int.from_bytes(progress[8:])
    return started - 1 if started else None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent_pid, socket_fd, progress_fd, *slot_fds = map(int, sys.argv[2:])
    _die_with_parent(parent_pid)
    _prevent_inheritance([fd for fd in (socket_fd, progress_fd, *slot_fds) if fd >= 0])
    status = 0
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            _serve(IpcChannel(socket_fd, slot_fds), progress_fd)
    except BaseException as error:
        status = _exit_status(error)
    # Tearing down an interpreter can take longer than the work did, and would wait for the user's threads.
    atexit._run_exitfuncs()
    _flush_output()
    os._exit(status)


def _exit_status(error: BaseException) -> int:
    """The exit status that the interpreter would use for an uncaught `error`. Prints what it would print."""
    if not isinstance(error, SystemExit):
        sys.excepthook(type(error), error, error.__traceback__)
    elif error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 0xFF
    else:
        print(error.code, file=sys.stderr)
    return 1


def _serve(channel: IpcChannel, progress_fd: int) -> None:
    abandoned = AbandonedFlag(progress_fd)
    tracker = ElementTracker(progress_fd) if progress_fd >= 0 else None
    limiter = Limiter(rough_bytes)
    restore_imports(channel.receive().stream)
    # Only now, since cloudpickle itself may be on the parent's path alone.
    from .failures import pack
    from .pickling import Codec

    codec = Codec(in_worker=True)
    setup = channel.receive().stream
    try:
        steps = _set_up(codec, setup)
    except Exception as error:
        _flush_output()
        channel.send(NO_SLOT, *codec.dump((NOT_READY, pack(error, codec))))
        return
    del setup
    _flush_output()
    channel.send(NO_SLOT, *codec.dump((READY,)))
    while True:
        request = channel.receive()
        response = _process_chunk(request, steps, codec, abandoned, tracker, limiter)
        _flush_output()
        channel.send(request.slot, *response)
        del request, response


def _set_up(codec: "Codec", setup: memoryview) -> list[Step]:
    try:
        fields, initializer = codec.load_setup(setup)
    except Exception as error:
        add_note(error, "Raised while a worker loaded the function. A worker imports the function's modules again.")
        raise
    # A module that seeds these as it is imported would give every worker the same numbers.
    for name in ("random", "numpy.random", "torch.random"):
        if module := sys.modules.get(name):
            module.seed()
    if initializer is not None:
        try:
            initializer()
        except Exception as error:
            add_note(error, "Raised in the initializer of a worker.")
            raise
    return [Step(*step) for step in fields]


def _process_chunk(
    request: IpcMessage,
    steps: list[Step],
    codec: "Codec",
    abandoned: AbandonedFlag,
    tracker: ElementTracker | None,
    limiter: Limiter,
) -> "Pickled":
    from .failures import pack, summary

    try:
        elements, abandoned.chunk, tracked, limits = codec.load(request.stream, request.buffers)
    except Exception as error:
        return codec.dump((BAD_ELEMENT, summary(error)))
    tracker, meter = tracker if tracked else None, TaskMeter(limiter, TaskLimits(*limits), abandoned)
    applied = apply_steps(steps, tracker.track(elements) if tracker else elements, meter)
    if isinstance(applied.error, SystemExit):
        raise applied.error
    if tracker:
        tracker.end_chunk()
    failure = None if applied.error is None else pack(applied.error, codec)
    try:
        return codec.dump((APPLIED, applied.results, applied.consumed, failure, applied.seconds, applied.nbytes))
    except Exception as error:
        return codec.dump((BAD_RESULT, summary(error)))


def _die_with_parent(parent_pid: int) -> None:
    """Exit when the parent does. EOF is no use: the socket is not read during a call, and a fork may hold it open."""
    if not _set_parent_death_signal():
        import threading

        def watch() -> None:
            while os.getppid() == parent_pid:
                time.sleep(0.2)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
    if os.getppid() != parent_pid:
        os._exit(1)


def _set_parent_death_signal() -> bool:
    """Have Linux kill us when the parent dies. Unlike a watchdog thread, this works while a call holds the GIL."""
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def _prevent_inheritance(fds: list[int]) -> None:
    """A process that the user's function starts must not hold the socket open, which would hide our death."""

    def close() -> None:
        while fds:
            os.close(fds.pop())

    for fd in fds:
        os.set_inheritable(fd, False)
    os.register_at_fork(after_in_child=close)


def _flush_output() -> None:
    """A busy worker is killed when its pool closes, so what it printed must not wait in a buffer."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
