"""The far side of `distribute`: a Ray actor that runs one share of a plan, from any position, and hands over chunks."""

import asyncio
from typing import Any, NamedTuple

from aiorecords.adapters.plans import worker_share
from aiorecords.engine.budget import Budget
from aiorecords.engine.channel import Channel
from aiorecords.engine.chunk import Position
from aiorecords.engine.driver import Delivery, Driver
from aiorecords.engine.run import Run
from aiorecords.engine.scope import Scope
from aiorecords.workers import failures
from aiorecords.workers.pickling import Codec


class Request(NamedTuple):
    number: int
    num_workers: int
    position: Position
    breaks: dict[str, list[int]]
    epoch: int
    fixed_seed: int | None
    ignores_errors: bool
    memory_bytes: int
    check_files: bool


class Reply(NamedTuple):
    stream: bytes
    buffers: list[Any]
    """With `stream`, a pickled list of `Delivery`s. Ray sends these arrays without pickling them again."""
    breaks: dict[str, list[int]]
    skips: int
    ignored: list[failures.Packed]
    """The errors for an `ignore_errors` that comes after `distribute`."""
    has_ended: bool
    error: failures.Packed | None


class ShareReader:
    """It reads ahead within its budget and then waits to be pulled from, which is all the back-pressure there is."""

    def __init__(self, setup: bytes) -> None:
        self._setup = setup
        self._codec = Codec(in_worker=True)
        self._loaded: Any = None
        self._driver: Driver | None = None
        self._ignored: list[BaseException] = []
        self._skips_told = 0

    async def open(self, request: Request) -> None:
        await self.close()
        # Not in __init__, where a missing module would look like a lost actor.
        self._loaded = self._loaded or self._codec.load_setup(self._setup)
        source, seeds = self._loaded
        plan = worker_share(source, request.number, request.num_workers)
        self._ignored, self._skips_told = [], 0
        on_skip = self._ignored.append if request.ignores_errors else None

        async def deliver(root: Scope, channel: Channel[Delivery]) -> None:
            cursor = plan.open(root, request.position, fixed_seed=request.fixed_seed, on_skip=on_skip)
            while chunk := await cursor.pull():
                channel.put(Delivery(chunk.items.tolist(), chunk.mark, chunk.skip, root.run.breaks), chunk.items.nbytes)
                await channel.wait_until(channel.has_room)

        run = Run(Budget(request.memory_bytes), seeds, request.breaks, request.check_files)
        self._driver = Driver(run, request.epoch, deliver)

    async def pull(self) -> Reply:
        """All the chunks that are ready, once there is one. The end, or an error, comes in a reply of its own."""
        driver, ignored = self._driver, self._ignored
        assert driver
        await driver.channel.wait_until(driver.channel.is_ready)
        deliveries = driver.channel.take_all()
        error = None if deliveries else driver.channel.error
        skips = driver.run.meters.skips - self._skips_told
        self._skips_told += skips
        stream, buffers = await asyncio.to_thread(self._codec.dump, deliveries)
        return Reply(
            b"".join(stream),
            buffers,
            driver.run.breaks,
            skips,
            [failures.pack(ignored.pop(0), self._codec) for _ in range(len(ignored))],
            not deliveries,
            None if error is None else failures.pack(error, self._codec),
        )

    async def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            await driver.aclose()
