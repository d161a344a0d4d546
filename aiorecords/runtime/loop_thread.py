"""An event loop on a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from aiorecords.runtime.threads import post


class LoopThread:
    """Runs `main(stop)` on a new loop, cancels the tasks that it left, closes the loop and calls `after`."""

    def __init__(
        self, name: str, main: Callable[[asyncio.Event], Awaitable[object]], after: Callable[[], object] | None = None
    ) -> None:
        self.loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._finished: Future[None] = Future()
        self._finished.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._run, args=(main, after), name=f"aiorecords-{name}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        post(self.loop, self._stop.set)

    def join(self, timeout_seconds: float | None = None) -> None:
        if self._thread is not threading.current_thread():  # A finalizer may run on any thread.
            self._thread.join(timeout_seconds)

    async def ajoin(self) -> None:
        await asyncio.wrap_future(self._finished)
        self._thread.join()

    def _run(self, main: Callable[[asyncio.Event], Awaitable[object]], after: Callable[[], object] | None) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._finished.set_result, None)
            if after:
                stack.callback(after)
            stack.enter_context(asyncio.Runner(loop_factory=lambda: self.loop))
            self.loop.run_until_complete(main(self._stop))
