"""A pool of fresh interpreters that apply steps to chunks, and that outlives any of them.

Workers hold no state, so every failure is handled by a retry: a chunk whose worker died goes to another, and a chunk
that fails as a whole is bisected until the failure belongs to one element.

loky also starts fresh interpreters and sends functions by cloudpickle, but it refuses to start in a daemonic process
(a DataLoader worker is one), and one dead worker fails every call in flight without saying which caused it. It
also has no time limit for a call, and sends all data through a pipe. Little of it would be left to use.
"""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from aiorecords.errors import ArgumentTypeError, WorkerError
from aiorecords.runtime.threads import STUCK_SECONDS, post
from aiorecords.values.items import Items, Objects
from aiorecords.workers.limits import TaskLimits
from aiorecords.workers.pickling import Codec
from aiorecords.workers.steps import Step, StepResults
from aiorecords.workers.worker import SLOTS, ChunkDone, Exited, PickleFailure, Worker, WorkerSetup

_log = logging.getLogger("aiorecords.workers")

_MAX_CRASHES = 3
_EXIT_SECONDS = 1.0
_NO_LIMITS = TaskLimits()

_Outcome = StepResults | PickleFailure | Exited | Exception


class _Submission(NamedTuple):
    items: Items
    tracked: bool
    limits: TaskLimits
    outcome: asyncio.Future[_Outcome]


class _Subrange(NamedTuple):
    """A range of a chunk still to process, and the crashes that it has caused. `error` fails its first element."""

    start: int
    stop: int
    crashes: int = 0
    error: WorkerError | None = None


def check_picklable(fn: object) -> None:
    """Raise `ArgumentTypeError` unless `fn`, with all that it refers to, can be pickled for a worker."""
    try:
        Codec().dump(fn)
    except Exception as error:
        name = getattr(fn, "__qualname__", type(fn).__qualname__)
        raise ArgumentTypeError(
            f"{name} cannot be sent to a worker process, because it or something that it refers to cannot be pickled "
            f"({error}). Create locks, connections and open files in initializer=, or use threads= instead."
        ) from error


class ProcessPool:
    """Belongs to one event loop, until it is suspended. All its workers start on first use."""

    def __init__(
        self,
        steps: Sequence[Step],
        *,
        workers: int,
        initializer: Callable[[], object] | None = None,
        timeout_seconds: float | None = None,
    ) -> None:
        self.setup = WorkerSetup(steps, initializer)
        self._label = ", ".join(step.label for step in steps)
        self._size = workers
        self._timeout_seconds = timeout_seconds
        self._owner_pid = os.getpid()
        self._workers: dict[Worker, dict[int, _Submission]] = {}  # each one's jobs by slot, oldest first
        self._backlog: deque[_Submission] = deque()
        self._draining: set[Worker] = set()
        """The workers that still have chunks from before `suspend`. They get no others, in case they are stuck."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._events: deque[tuple[Worker, ChunkDone | Exited]] = deque()
        self._failed_starts = 0
        self._failure: BaseException | None = None
        self._all_exited = asyncio.Event()

    async def apply(self, items: Items, first_ordinal: int = 0, limits: TaskLimits = _NO_LIMITS) -> StepResults:
        """Apply the steps in a worker, until it passes `limits`. Messages count positions from `first_ordinal`.

        An error caused by one element is returned, and the pool stays usable. Any other error, such as a failing
        initializer, is raised, by this call and by all later ones.
        """
        results: list[Any] = []
        seconds, nbytes = 0.0, 0
        pending = [_Subrange(0, len(items))]  # a stack
        tracked = self._timeout_seconds is not None
        while pending:
            subrange = pending.pop()
            if subrange.error is not None:
                return StepResults(results, subrange.start, subrange.error, seconds, nbytes)
            if subrange.start == subrange.stop:
                continue
            is_whole = subrange.stop - subrange.start == len(items)
            part = items if is_whole else items.slice(subrange.start, subrange.stop)
            outcome = await self._attempt(part, tracked, limits)
            if isinstance(outcome, StepResults):
                if is_whole:
                    return outcome
                results += outcome.results
                seconds, nbytes = seconds + outcome.seconds, nbytes + outcome.nbytes
                if outcome.consumed < len(part):
                    return StepResults(results, subrange.start + outcome.consumed, outcome.error, seconds, nbytes)
            else:
                tracked |= isinstance(outcome, Exited)
                pending += reversed(self._bisect(subrange, outcome, first_ordinal))
        return StepResults(results, len(items), None, seconds, nbytes)

    def _bisect(self, failed: _Subrange, outcome: PickleFailure | Exited, first_ordinal: int) -> list[_Subrange]:
        """Split a subrange that failed as a whole into those to try next, around the failing element if known."""
        start, stop, crashes, _ = failed
        index, may_retry = None, False
        if isinstance(outcome, Exited):
            crashes += 1
            index, may_retry = outcome.running_index, not outcome.timed_out and crashes < _MAX_CRASHES
        if stop - start == 1:
            index = 0
        if index is not None and index < stop - start:
            at = start + index
            error = None if may_retry else self._element_error(first_ordinal + at, outcome)
            return [_Subrange(start, at), _Subrange(at, at + 1, crashes, error), _Subrange(at + 1, stop)]
        # A first crash may have been chance, and if not, the worker will now track its elements.
        if isinstance(outcome, Exited) and crashes == 1:
            return [_Subrange(start, stop, crashes)]
        middle = (start + stop) // 2
        return [_Subrange(start, middle), _Subrange(middle, stop)]

    def suspend(self) -> bool:
        """Cancel the calls in flight and leave the loop, with the workers running. False if there are none to keep."""
        if self._failure is not None or not self._workers:
            return False
        self._loop = None
        while self._backlog:
            self._backlog.pop().outcome.cancel()
        for worker, jobs in self._workers.items():
            # Each keeps its slot until the worker reports it, so that its results cannot pass for a later chunk's.
            for slot, job in jobs.items():
                job.outcome.cancel()
                jobs[slot] = job._replace(items=Objects([]))
            if jobs and worker not in self._draining:
                self._draining.add(worker)
                worker.abandon_chunks()
        return True

    def resume(self) -> None:
        """Move to the running loop. Workers that exited meanwhile are replaced, whatever the reason was."""
        self._loop = asyncio.get_running_loop()
        self._failed_starts = 0
        while self._events:
            worker, event = self._events.popleft()
            self._handle(worker, Exited(event.status, was_ready=True) if isinstance(event, Exited) else event)

    def close_suspended(self) -> None:
        """As `aclose`, on any thread but a worker's own. It blocks."""
        for worker in self._workers:
            if worker.is_busy:
                worker.kill()
            else:
                worker.stop_gracefully()
        for seconds in (_EXIT_SECONDS, STUCK_SECONDS):
            deadline = time.monotonic() + seconds
            for worker in self._workers:
                worker.join(max(0.0, deadline - time.monotonic()))
            for worker in self._workers:
                worker.kill()
        self._workers.clear()
        self._events.clear()

    async def aclose(self) -> None:
        """Stop every worker and wait for it. Calls that are still waiting raise `WorkerError`."""
        if os.getpid() != self._owner_pid:
            return
        self._shut_down(WorkerError(f"The workers of {self._label} have been closed."))
        try:
            await self._wait_for_exits(_EXIT_SECONDS)
        finally:
            for worker in self._workers:
                worker.kill()
        await self._wait_for_exits(STUCK_SECONDS)

    async def _wait_for_exits(self, seconds: float) -> None:
        if self._workers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._all_exited.wait()

    async def _attempt(self, items: Items, tracked: bool, limits: TaskLimits) -> StepResults | PickleFailure | Exited:
        if os.getpid() != self._owner_pid:
            raise WorkerError("These workers belong to the parent of this forked process. Make a new iterator here.")
        if self._failure is not None:
            raise self._failure
        self._loop = asyncio.get_running_loop()
        job = _Submission(items, tracked, limits, self._loop.create_future())
        self._backlog.append(job)
        self._dispatch()
        outcome = await job.outcome
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, Exited) and outcome.fatal is not None:
            raise outcome.fatal
        return outcome

    def _dispatch(self) -> None:
        while self._backlog:
            if self._backlog[0].outcome.cancelled():
                self._backlog.popleft()
                continue
            try:
                while len(self._workers) < self._size:
                    self._workers[Worker(self.setup, self._timeout_seconds, self._report)] = {}
            except RuntimeError as error:  # no thread can be started
                self._shut_down(WorkerError(f"The workers of {self._label} could not be started: {error}."))
                return
            worker, jobs = min(self._workers.items(), key=lambda item: (item[0] in self._draining, len(item[1])))
            if len(jobs) == SLOTS or worker in self._draining:
                return
            slot = next(slot for slot in range(SLOTS) if slot not in jobs)
            job = jobs[slot] = self._backlog.popleft()
            worker.submit(slot, job.items, job.tracked, job.limits)

    def _report(self, worker: Worker, event: ChunkDone | Exited) -> None:
        """Called on a worker's threads."""
        self._events.append((worker, event))
        loop = self._loop
        if loop and not post(loop, partial(self._handle_events, loop)) and loop is self._loop:
            worker.kill()  # The loop was closed before the pool.

    def _handle_events(self, loop: asyncio.AbstractEventLoop) -> None:
        while loop is self._loop and self._events:
            self._handle(*self._events.popleft())

    def _handle(self, worker: Worker, event: ChunkDone | Exited) -> None:
        if isinstance(event, ChunkDone):
            self._failed_starts = 0
            _resolve(self._workers[worker].pop(event.slot), event.outcome)
        else:
            self._handle_exit(worker, event)
        if not self._workers.get(worker):
            self._draining.discard(worker)
        if self._failure is not None and not self._workers:
            self._all_exited.set()
        self._dispatch()

    def _handle_exit(self, worker: Worker, exited: Exited) -> None:
        worker.join()
        jobs = list(self._workers.pop(worker).values())
        if self._failure is not None:
            return
        if exited.was_ready and jobs and exited.fatal is None:
            _resolve(jobs.pop(0), exited)
        self._backlog.extendleft(reversed(jobs))
        self._failed_starts += not exited.was_ready
        if exited.fatal is not None:
            self._shut_down(exited.fatal)
        elif self._failed_starts >= _MAX_CRASHES * self._size:
            self._shut_down(
                WorkerError(
                    f"The workers of {self._label} keep dying as they start; the last {_exit_text(exited.status)}. "
                    "Check the initializer and the modules that the function imports, and see standard error."
                )
            )
        elif not exited.timed_out:
            _log.info("A worker of %s %s. Another will redo its work.", self._label, _exit_text(exited.status))

    def _shut_down(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        waiting = list(self._backlog)
        self._backlog.clear()
        for worker, jobs in self._workers.items():
            waiting += jobs.values()
            if jobs:
                worker.kill()
            else:
                worker.stop_gracefully()
        for job in waiting:
            _resolve(job, Exited(fatal=self._failure))

    def _element_error(self, ordinal: int, outcome: PickleFailure | Exited) -> WorkerError:
        element = f"the element at position {ordinal}"
        if isinstance(outcome, PickleFailure):
            what = f"the result for {element} back from" if outcome.is_result else f"{element} to"
            return WorkerError(
                f"{self._label} cannot send {what} a worker ({outcome.reason}). "
                "Use values that can be pickled, or threads= instead of workers=."
            )
        if outcome.timed_out:
            return WorkerError(
                f"{self._label} timed out on {element}, so its worker was killed. "
                f"If the function is slow rather than stuck, raise timeout_seconds={self._timeout_seconds:g}."
            )
        return WorkerError(
            f"{self._label} lost a worker {_MAX_CRASHES} times on {element}; the last {_exit_text(outcome.status)}. "
            "Run it with workers=0 to debug the function."
        )


def _resolve(job: _Submission, outcome: _Outcome) -> None:
    if not job.outcome.done():
        job.outcome.set_result(outcome)


def _exit_text(status: int | None) -> str:
    if status is None or status >= 0:
        return f"ended with exit status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"was killed by {name} (exit status {status}){hint}"
