"""The parent's side of one worker process, from its launch to its exit.

One thread makes the elements, pickles and sends. Another launches the process, receives, enforces the timeout and
reaps. So the event loop never waits for a pickle, a copy or a process; it is told what happened through `report`.
"""

import contextlib
import os
import queue
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiorecords.errors import WorkerError
from aiorecords.runtime.threads import STUCK_SECONDS
from aiorecords.values.items import Items
from aiorecords.workers import child
from aiorecords.workers.failures import summary, unpack
from aiorecords.workers.imports import describe_imports, unfinished_imports
from aiorecords.workers.ipc import NO_SLOT, IpcChannel, IpcMessage
from aiorecords.workers.launch import ChildProcess, launch
from aiorecords.workers.limits import TaskLimits
from aiorecords.workers.pickling import Codec
from aiorecords.workers.result_buffers import ResultBufferPool
from aiorecords.workers.steps import Step, StepResults

SLOTS = 2  # the chunk that is running, and the next
_CHECK_SECONDS = 1.0


class PickleFailure(NamedTuple):
    """Some element of the chunk, or some result, did not survive pickling."""

    is_result: bool
    reason: str


class ChunkDone(NamedTuple):
    """`outcome` is an exception if the chunk's elements could not be made."""

    slot: int
    outcome: StepResults | PickleFailure | Exception


class Exited(NamedTuple):
    """The process has exited. `running_index` is its last element, if known. `fatal` is an error no retry can fix."""

    status: int | None = None
    was_ready: bool = False
    running_index: int | None = None
    timed_out: bool = False
    fatal: BaseException | None = None


class WorkerSetup:
    """A pool's steps and initializer. They are pickled once, so a replacement worker gets the same as the first."""

    def __init__(self, steps: Sequence[Step], initializer: Callable[[], object] | None) -> None:
        self._value: object = list(map(tuple, steps)), initializer
        self._lock = threading.Lock()
        self._imports = b""
        self._pickled = b""

    def imports(self) -> bytes:
        with self._lock:
            self._imports = self._imports or describe_imports()
        return self._imports

    def pickled(self) -> bytes:
        with self._lock:
            if not self._pickled:
                self.codec = Codec(unfinished=unfinished_imports())
                self._pickled = self.codec.dump_setup(self._value)
                self._value = None  # A function may refer to its dataset, which idle workers must not keep alive.
        return self._pickled


class Worker:
    """Starts at once. Reports `ChunkDone` for each chunk, and `Exited` last of all."""

    def __init__(
        self, setup: WorkerSetup, timeout_seconds: float | None, report: Callable[["Worker", ChunkDone | Exited], None]
    ) -> None:
        self._setup = setup
        self._timeout_seconds = timeout_seconds
        self._report = report
        self._outbox: queue.SimpleQueue[tuple[int, Items, int, bool, TaskLimits] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # no signal is sent to a process id that has been reaped
        self._child: ChildProcess | None = None
        self._killed = False
        self._ready = False
        self._timed_out = False
        self._fatal: BaseException | None = None
        self._progress = b""
        self._progress_seen_at = 0.0
        self._submitted = 0
        self._busy_slots: set[int] = set()
        self._abandoned = 0
        self._abandoned_at = 0.0
        self._thread = threading.Thread(target=self._supervise, name="aiorecords-worker", daemon=True)
        self._thread.start()

    def submit(self, slot: int, items: Items, tracked: bool, limits: TaskLimits) -> None:
        """Queue a chunk in a free slot. If it is `tracked`, the worker records each element before it starts on it."""
        self._submitted += 1
        self._busy_slots.add(slot)
        self._outbox.put((slot, items, self._submitted - 1, tracked, limits))

    def abandon_chunks(self) -> None:
        """End the chunks in flight at their next check. If that takes `STUCK_SECONDS`, the worker is killed.

        They are still reported, with only some of their results. Submit no more until then.
        """
        with self._lock:
            self._abandoned_at = time.monotonic()
            self._abandoned = self._submitted
            self._write_abandoned()

    def _write_abandoned(self) -> None:
        if self._abandoned and self._child is not None and self._child.progress_fd is not None:
            with contextlib.suppress(OSError):  # The chunks then run to their ends.
                os.pwrite(self._child.progress_fd, struct.pack("Q", self._abandoned), child.PROGRESS_BYTES)

    def stop_gracefully(self) -> None:
        """Let an idle worker run its exit handlers and exit. Kill one that is still starting."""
        if self._ready:
            self._outbox.put(None)
        else:
            self.kill()

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            if self._child is not None:
                with contextlib.suppress(OSError):
                    os.killpg(self._child.process.pid, signal.SIGKILL)
                with contextlib.suppress(OSError):
                    self._child.sock.shutdown(socket.SHUT_RDWR)

    @property
    def is_busy(self) -> bool:
        return bool(self._busy_slots)

    def join(self, timeout_seconds: float | None = None) -> None:
        """Wait for the exit. After `Exited` this takes no time."""
        self._thread.join(timeout_seconds)

    def _supervise(self) -> None:
        exited = Exited()
        try:
            with contextlib.ExitStack() as cleanup:
                exited = self._run(launch(SLOTS, cleanup))
        except BaseException as error:
            self._fail("A worker process could not be run", error)
        self._report(self, exited._replace(fatal=self._fatal))

    def _run(self, proc: ChildProcess) -> Exited:
        buffers = ResultBufferPool()
        channel = IpcChannel(proc.sock.fileno(), proc.slot_fds, buffers.allocate, lambda: self._check_health(proc))
        sender = threading.Thread(target=self._send, args=(channel, proc), name="aiorecords-sender", daemon=True)
        with self._lock:
            self._child = proc
            self._write_abandoned()
        try:
            if self._timeout_seconds is not None and proc.progress_fd is None:
                raise OSError("timeout_seconds needs a temporary file, and none can be made")
            # A timeout on the socket itself costs no call of its own, and each call may have to wait for the GIL.
            seconds = max(0.005, min(_CHECK_SECONDS, (self._timeout_seconds or float("inf")) / 8))
            timeval = struct.pack("ll", *divmod(int(seconds * 1e6), 1_000_000))
            proc.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
            sender.start()
            with contextlib.suppress(EOFError):
                while not self._killed:
                    self._deliver(channel.receive())
        finally:
            self.kill()
            with self._lock:
                self._child = None
            status = proc.process.wait()
            self._outbox.put(None)
            if sender.ident is not None:
                sender.join()
            buffers.close()
        progress = self._progress if self._timed_out else _read_progress(proc)
        return Exited(status, self._ready, child.running_index(progress), self._timed_out)

    def _deliver(self, message: IpcMessage) -> None:
        codec = self._setup.codec
        try:
            kind, *fields = codec.load(message.stream, message.buffers)
        except Exception as error:
            kind, fields = child.BAD_RESULT, [summary(error)]
        if kind == child.READY:
            self._abandoned_at = time.monotonic()  # However long the start took, it was not stuck.
            self._ready = True
        elif kind == child.NOT_READY:
            self._fatal = unpack(fields[0], codec, WorkerError)
            self.kill()
        elif kind == child.APPLIED:
            results, consumed, failure, seconds, nbytes = fields
            raised = None if failure is None else unpack(failure, codec, WorkerError)
            self._finish(message.slot, StepResults(results, consumed, raised, seconds, nbytes))
        else:
            self._finish(message.slot, PickleFailure(kind == child.BAD_RESULT, fields[0]))

    def _finish(self, slot: int, outcome: StepResults | PickleFailure | Exception) -> None:
        self._busy_slots.discard(slot)
        self._report(self, ChunkDone(slot, outcome))

    def _check_health(self, proc: ChildProcess) -> None:
        """Raise EOFError if the worker has died or timed out. Called whenever a read of its socket times out."""
        with self._lock:
            if proc.process.poll() is not None:  # and yet some other process holds its socket open
                raise EOFError
            is_abandoned = self._ready and self.is_busy and self._abandoned == self._submitted
            if is_abandoned and time.monotonic() - self._abandoned_at >= STUCK_SECONDS:
                raise EOFError
        if self._timeout_seconds is None:
            return
        progress, now = _read_progress(proc), time.monotonic()
        if progress != self._progress or child.running_index(progress) is None:
            self._progress, self._progress_seen_at = progress, now
        elif now - self._progress_seen_at >= self._timeout_seconds:
            self._timed_out = True
            raise EOFError

    def _send(self, channel: IpcChannel, proc: ChildProcess) -> None:
        # In a program that has restored this signal's default action, writing to a dead worker would be fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            channel.send(NO_SLOT, [self._setup.imports()])
            channel.send(NO_SLOT, [self._setup.pickled()])
            while not self._killed and (job := self._outbox.get()):
                self._send_chunk(channel, *job)
                del job
            with contextlib.suppress(OSError):
                proc.sock.shutdown(socket.SHUT_WR)
        except ConnectionError:
            pass  # the other thread finds out why
        except BaseException as error:
            if not self._killed:
                self._fail("A worker process could not be sent its work", error)
                self.kill()

    def _send_chunk(
        self, channel: IpcChannel, slot: int, items: Items, number: int, tracked: bool, limits: TaskLimits
    ) -> None:
        try:
            elements = items.tolist()
        except Exception as error:
            self._finish(slot, error)
            return
        try:
            pickled = self._setup.codec.dump((elements, number, tracked, tuple(limits)))
        except Exception as error:
            self._finish(slot, PickleFailure(False, summary(error)))
        else:
            channel.send(slot, *pickled)

    def _fail(self, what: str, cause: BaseException) -> None:
        self._fatal = WorkerError(f"{what} ({summary(cause)}). threads= needs no other process.")
        self._fatal.__cause__ = cause


def _read_progress(proc: ChildProcess) -> bytes:
    return b"" if proc.progress_fd is None else os.pread(proc.progress_fd, child.PROGRESS_BYTES, 0)
