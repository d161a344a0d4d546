"""How a trial's CPU time divides among its threads. The busiest one bounds how many cores a pipeline can use."""

import os
import threading
import time

STAGES_THREAD = "aiorecords-engine"


def report_cores(count):
    """Make this process believe that it has `count` cores."""
    os.sched_getaffinity = lambda _: set(range(count))


class ThreadClocks:
    """Notes the CPU time of this thread, and of each one that starts and ends after it."""

    def __init__(self):
        self._ended = []
        self._started = time.thread_time()
        run = threading.Thread.run

        def timed_run(thread):
            try:
                run(thread)
            finally:
                self._ended.append((thread.name, time.thread_time()))

        threading.Thread.run = timed_run

    def figures(self, cpu_seconds):
        loop = sum(seconds for name, seconds in self._ended if name == STAGES_THREAD)
        busiest = max([time.thread_time() - self._started, *(seconds for _, seconds in self._ended)])
        return {
            "loop_seconds": loop,
            "loop_percent": 100 * loop / cpu_seconds,
            "busiest_percent": 100 * busiest / cpu_seconds,
        }
