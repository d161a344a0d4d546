"""A pool of fresh interpreters that apply steps to chunks, and that outlives any of them.

Workers hold no state, so the cure for every mishap is to do the work again: a chunk whose worker died goes to
another, and a chunk that fails as a whole is split until the failure belongs to one element.

loky also starts fresh interpreters and sends functions by cloudpickle, but it refuses to start in a daemonic process
(a DataLoader worker is one), and one dead worker fails every call in flight without saying which was to blame. It
also has no time limit for a call, and sends all data through a pipe. Little of it would be left to use.
"""

import asyncio
import contextlib
import logging
import os
import signal
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from aiorecords.errors import ArgumentTypeError, WorkerError
from aiorecords.runtime.threads import STUCK_SECONDS, post
from aiorecords.workers.pickling import Codec
from aiorecords.workers.steps import Applied, Step
from aiorecords.workers.worker import SLOTS, Answered, Ended, Program, Untransferable, Worker

_log = logging.getLogger("aiorecords.workers")

_MAX_DEATHS = 3
_EXIT_SECONDS = 1.0

_Outcome = Applied | Untransferable | Ended


class _Job(NamedTuple):
    elements: list[Any]
    tracked: bool
    outcome: asyncio.Future[_Outcome]


class _Span(NamedTuple):
    """Elements that are still to do, and the deaths that they have caused. With `error`, the first is given up."""

    start: int
    stop: int
    deaths: int = 0
    error: WorkerError | None = None


def check_sendable(fn: object) -> None:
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
    """Belongs to one event loop. All its workers start on first use."""

    def __init__(
        self,
        steps: Sequence[Step],
        *,
        workers: int,
        initializer: Callable[[], object] | None = None,
        timeout_seconds: float | None = None,
    ) -> None:
        self._program = Program(steps, initializer)
        self._label = ", ".join(step.label for step in steps)
        self._size = workers
        self._timeout_seconds = timeout_seconds
        self._owner_pid = os.getpid()
        self._workers: dict[Worker, dict[int, _Job]] = {}  # each one's jobs by slot, oldest first
        self._backlog: deque[_Job] = deque()
        self._failed_starts = 0
        self._failure: BaseException | None = None
        self._all_ended = asyncio.Event()

    async def apply(self, elements: list[Any], first_ordinal: int = 0) -> Applied:
        """Apply the steps in a worker. Messages count positions from `first_ordinal`.

        An error that one element is to blame for is returned, and the pool stays usable. An error that none is to
        blame for, such as a failing initializer, is raised, by this call and by all later ones.
        """
        results: list[Any] = []
        seconds = 0.0
        spans = [_Span(0, len(elements))]  # the next one last
        tracked = self._timeout_seconds is not None
        while spans:
            span = spans.pop()
            if span.error is not None:
                return Applied(results, span.start, span.error, seconds)
            if span.start == span.stop:
                continue
            outcome = await self._attempt(elements[span.start : span.stop], tracked)
            if isinstance(outcome, Applied):
                results += outcome.results
                seconds += outcome.seconds
                if outcome.error is not None:
                    return Applied(results, span.start + outcome.consumed, outcome.error, seconds)
            else:
                tracked |= isinstance(outcome, Ended)
                spans += reversed(self._narrowed(span, outcome, first_ordinal))
        return Applied(results, len(elements), None, seconds)

    def _narrowed(self, span: _Span, outcome: Untransferable | Ended, first_ordinal: int) -> list[_Span]:
        """What to do in place of a span that failed as a whole."""
        start, stop, deaths, _ = span
        index, may_retry = None, False
        if isinstance(outcome, Ended):
            deaths += 1
            index, may_retry = outcome.running_index, not outcome.timed_out and deaths < _MAX_DEATHS
        if stop - start == 1:
            index = 0
        if index is not None and index < stop - start:
            at = start + index
            error = None if may_retry else self._blame(first_ordinal + at, outcome)
            return [_Span(start, at), _Span(at, at + 1, deaths, error), _Span(at + 1, stop)]
        # A first death may have been chance, and if not, the worker will now track its elements.
        if isinstance(outcome, Ended) and deaths == 1:
            return [_Span(start, stop, deaths)]
        middle = (start + stop) // 2
        return [_Span(start, middle), _Span(middle, stop)]

    async def aclose(self) -> None:
        """End every worker and wait for it. Calls that are still waiting raise `WorkerError`."""
        if os.getpid() != self._owner_pid:
            return
        self._shut_down(WorkerError(f"The workers of {self._label} have been closed."))
        try:
            await self._wait_for_ends(_EXIT_SECONDS)
        finally:
            for worker in self._workers:
                worker.kill()
        await self._wait_for_ends(STUCK_SECONDS)

    async def _wait_for_ends(self, seconds: float) -> None:
        if self._workers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._all_ended.wait()

    async def _attempt(self, elements: list[Any], tracked: bool) -> _Outcome:
        if os.getpid() != self._owner_pid:
            raise WorkerError("These workers belong to the process that this one was forked from. Iterate anew here.")
        if self._failure is not None:
            raise self._failure
        self._loop = asyncio.get_running_loop()
        job = _Job(elements, tracked, self._loop.create_future())
        self._backlog.append(job)
        self._dispatch()
        outcome = await job.outcome
        if isinstance(outcome, Ended) and outcome.fatal is not None:
            raise outcome.fatal
        return outcome

    def _dispatch(self) -> None:
        while self._backlog:
            if self._backlog[0].outcome.cancelled():
                self._backlog.popleft()
                continue
            try:
                while len(self._workers) < self._size:
                    self._workers[Worker(self._program, self._timeout_seconds, self._report)] = {}
            except RuntimeError as error:  # no thread can be started
                self._shut_down(WorkerError(f"The workers of {self._label} could not be started: {error}."))
                return
            worker, jobs = min(self._workers.items(), key=lambda item: len(item[1]))
            if len(jobs) == SLOTS:
                return
            slot = next(slot for slot in range(SLOTS) if slot not in jobs)
            job = jobs[slot] = self._backlog.popleft()
            worker.submit(slot, job.elements, job.tracked)

    def _report(self, worker: Worker, event: Answered | Ended) -> None:
        """Called on a worker's threads."""
        if not post(self._loop, partial(self._handle, worker, event)):  # the loop was closed before the pool
            worker.kill()

    def _handle(self, worker: Worker, event: Answered | Ended) -> None:
        if isinstance(event, Answered):
            self._failed_starts = 0
            _resolve(self._workers[worker].pop(event.slot), event.outcome)
        else:
            self._bury(worker, event)
        if self._failure is not None and not self._workers:
            self._all_ended.set()
        self._dispatch()

    def _bury(self, worker: Worker, ended: Ended) -> None:
        worker.join()
        jobs = list(self._workers.pop(worker).values())
        if self._failure is not None:
            return
        if ended.was_ready and jobs and ended.fatal is None:
            _resolve(jobs.pop(0), ended)
        self._backlog.extendleft(reversed(jobs))
        self._failed_starts += not ended.was_ready
        if ended.fatal is not None:
            self._shut_down(ended.fatal)
        elif self._failed_starts >= _MAX_DEATHS * self._size:
            self._shut_down(
                WorkerError(
                    f"The workers of {self._label} keep dying as they start; the last {_describe(ended.status)}. "
                    "Check the initializer and the modules that the function imports, and see standard error."
                )
            )
        elif not ended.timed_out:
            _log.info("A worker of %s %s. Another will redo its work.", self._label, _describe(ended.status))

    def _shut_down(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        waiting = list(self._backlog)
        self._backlog.clear()
        for worker, jobs in self._workers.items():
            waiting += jobs.values()
            if jobs:
                worker.kill()
            else:
                worker.dismiss()
        for job in waiting:
            _resolve(job, Ended(fatal=self._failure))

    def _blame(self, position: int, outcome: Untransferable | Ended) -> WorkerError:
        element = f"the element at position {position}"
        if isinstance(outcome, Untransferable):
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
            f"{self._label} lost a worker {_MAX_DEATHS} times on {element}; the last {_describe(outcome.status)}. "
            "Run it with workers=0 to debug the function."
        )


def _resolve(job: _Job, outcome: _Outcome) -> None:
    if not job.outcome.done():
        job.outcome.set_result(outcome)


def _describe(status: int | None) -> str:
    if status is None or status >= 0:
        return f"ended with exit status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"was killed by {name} (exit status {status}){hint}"
