"""`Queue`: the arguments and the promises. The workings are in `ops/queues`."""

import asyncio
import math
import numbers
import secrets
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from time import perf_counter
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar

from aiorecords.arguments import check_choice, check_count, check_flag, check_function, check_optional_int
from aiorecords.dataset import Dataset
from aiorecords.engine.iterator import LOOP_HOLD_SECONDS
from aiorecords.errors import ArgumentError, ArgumentTypeError, QueueClosedError
from aiorecords.ops.queues.bounded_buffer import BoundedBuffer, GetRequest, PutRequest
from aiorecords.ops.queues.feeding import QueueRunner
from aiorecords.ops.queues.from_queue import FromQueue
from aiorecords.ops.queues.orders import AtRandom, ByPriority, Fifo, Order
from aiorecords.values import nested
from aiorecords.values.collate import collate
from aiorecords.values.padding import Padding

T = TypeVar("T")

_ONE = GetRequest(1, 1, itemgetter(0))


class Queue(Generic[T]):
    """A bounded queue for the threads of one process and for tasks on any of its event loops.

    `order` is "fifo", "priority" (the lowest first, by `put`'s `priority` or else by `key(element)`) or "random" (by
    `seed`, keeping `min_after_dequeue` elements to choose among until the queue is closed).

    Every call happens whole or not at all, so one that is cancelled or times out loses nothing. `for` and `async for`
    take one element at a time, and end when the queue is closed and empty.
    """

    def __init__(
        self,
        capacity: int,
        order: Literal["fifo", "priority", "random"] = "fifo",
        *,
        key: Callable[[T], float] | None = None,
        min_after_dequeue: int = 0,
        seed: int | None = None,
    ) -> None:
        capacity, reserve = check_count("capacity", capacity), check_count("min_after_dequeue", min_after_dequeue, 0)
        seed = check_optional_int("seed", seed)
        check_choice("order", order, "fifo", "priority", "random")
        if order != "random" and (reserve or seed is not None):
            raise ArgumentError("min_after_dequeue and seed are for order='random'.")
        if reserve >= capacity:
            raise ArgumentError(f"min_after_dequeue={reserve} needs a capacity above it, or nothing could be taken.")
        if key is not None:
            check_function("key", key)
            if order != "priority":
                raise ArgumentError("key is for order='priority'.")
        elements: Order = ByPriority() if order == "priority" else Fifo()
        if order == "random":
            elements = AtRandom(secrets.randbits(48) if seed is None else seed)
        self._exchange = BoundedBuffer(elements, capacity, reserve)
        self._order = order
        self._key = key
        self._pause_at = 0.0

    @property
    def capacity(self) -> int:
        """How many elements fit inside."""
        return self._exchange.capacity

    @property
    def closed(self) -> bool:
        """Whether it accepts no more. There may still be elements to take."""
        return self._exchange.is_closed

    def size(self) -> int:
        """How many elements are inside."""
        return len(self._exchange)

    def put(self, element: T, *, priority: float | None = None, timeout_seconds: float | None = None) -> None:
        """Add `element`, waiting for room. Its arrays and containers are copied, so the caller may reuse them."""
        self._exchange.block(self._put(element, priority), _timeout(timeout_seconds))

    def put_many(
        self, elements: Iterable[T], *, priorities: Iterable[float] | None = None, timeout_seconds: float | None = None
    ) -> None:
        """Add all of `elements` in one step. They must not be more than the capacity.

        If a consumer needs more than the queue holds and these do not fit, they go in over the capacity.
        """
        self._exchange.block(self._put_many(elements, priorities), _timeout(timeout_seconds))

    def get(self, *, timeout_seconds: float | None = None) -> T:
        """The next element. A closed, empty queue raises the error that closed it, or else `QueueClosedError`."""
        element: T = self._exchange.block(_ONE, _timeout(timeout_seconds))
        return element

    def get_many(
        self,
        count: int,
        *,
        padded: bool = False,
        padded_shapes: Any = None,
        padding_values: Any = None,
        timeout_seconds: float | None = None,
    ) -> Any:
        """The next `count` elements, stacked as by `Dataset.batch`. Once the queue is closed, the last may be fewer.

        With any of the padding options, they are stacked as by `padded_batch`. If they cannot be, they stay inside.
        """
        return self._exchange.block(
            self._batch(count, padded, padded_shapes, padding_values), _timeout(timeout_seconds)
        )

    async def aput(self, element: T, *, priority: float | None = None, timeout_seconds: float | None = None) -> None:
        """As `put`, without blocking the event loop."""
        await self._wait(self._put(element, priority), timeout_seconds)

    async def aput_many(
        self, elements: Iterable[T], *, priorities: Iterable[float] | None = None, timeout_seconds: float | None = None
    ) -> None:
        """As `put_many`, without blocking the event loop."""
        await self._wait(self._put_many(elements, priorities), timeout_seconds)

    async def aget(self, *, timeout_seconds: float | None = None) -> T:
        """As `get`, without blocking the event loop."""
        element: T = await self._wait(_ONE, timeout_seconds)
        return element

    async def aget_many(
        self,
        count: int,
        *,
        padded: bool = False,
        padded_shapes: Any = None,
        padding_values: Any = None,
        timeout_seconds: float | None = None,
    ) -> Any:
        """As `get_many`, without blocking the event loop while it waits."""
        return await self._wait(self._batch(count, padded, padded_shapes, padding_values), timeout_seconds)

    def close(self, error: BaseException | None = None) -> None:
        """Accept no more, and stop the producers. What is inside can still be taken, and `error` is raised after it."""
        if error is not None and not isinstance(error, BaseException):
            raise ArgumentTypeError(f"error must be an exception, not {type(error).__name__}")
        self._exchange.close(error)

    def feed(self, *producers: Any) -> QueueRunner:
        """Start filling the queue from `producers`, each on a thread of its own. It closes when all have ended.

        A producer is an iterable or an async iterable, a function that returns one, or a function (plain or async) that
        calls `put` itself. The first error stops them all, and is raised in the consumer after the elements before it.
        """
        return QueueRunner(self._exchange, self._put, producers, None)

    def afeed(self, *producers: Any) -> QueueRunner:
        """As `feed`, with the asynchronous producers on the running event loop, where your clients may be bound."""
        if (loop := asyncio._get_running_loop()) is None:
            raise ArgumentError("afeed() needs a running event loop. Call feed() instead.")
        return QueueRunner(self._exchange, self._put, producers, loop)

    def dataset(self) -> Dataset[T]:
        """The elements as a dataset, which ends when the queue is closed and empty. It has no `state_dict()`.

        A pass reads ahead, and one that is closed early drops what it had taken and not yet given. To stop and go on,
        keep the iterator open, or use `get_many`.
        """
        return Dataset(FromQueue(self._exchange))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self.get()
        except QueueClosedError as error:
            if error is self._exchange.error:
                raise
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.aget()
        except QueueClosedError as error:
            if error is self._exchange.error:
                raise
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the queue, with the block's error if it has one, so that a producer that fails leaves none waiting."""
        self.close(None if isinstance(error, QueueClosedError) else error)

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("A Queue serves one process and cannot be sent to another. Use threads= or feed().")

    def __repr__(self) -> str:
        return f"<Queue {self._order}: {self.size()} of {self.capacity}{', closed' if self.closed else ''}>"

    async def _wait(self, request: PutRequest | GetRequest, timeout_seconds: float | None) -> Any:
        # Before the step, so that a cancellation here loses nothing.
        if perf_counter() > self._pause_at:
            await asyncio.sleep(0)
            self._pause_at = perf_counter() + LOOP_HOLD_SECONDS
        return await self._exchange.wait(request, _timeout(timeout_seconds))

    def _put(self, element: T, priority: float | None = None) -> PutRequest:
        return PutRequest([self._entry(element, priority)])

    def _put_many(self, elements: Iterable[T], priorities: Iterable[float] | None) -> PutRequest:
        if not isinstance(elements, Iterable) or isinstance(elements, str | bytes | Mapping):
            raise ArgumentTypeError(f"put_many needs a sequence of elements, not {type(elements).__name__}")
        given = None if priorities is None else iter(priorities)
        entries: list[tuple[Any, float]] = []
        for element in elements:
            if len(entries) == self.capacity:
                raise ArgumentError(
                    f"put_many was given more than the capacity of {self.capacity}, and nothing was put. "
                    "Put them in parts, or pass them to feed()."
                )
            if (priority := given and next(given, None)) is None and given:
                raise ArgumentError("put_many was given fewer priorities than elements.")
            entries.append(self._entry(element, priority))
        if given and next(given, None) is not None:
            raise ArgumentError("put_many was given more priorities than elements.")
        return PutRequest(entries)

    def _entry(self, element: T, priority: Any) -> tuple[Any, float]:
        if self._order != "priority":
            if priority is not None:
                raise ArgumentError("A priority needs a Queue with order='priority'.")
            return nested.deep_copy(element), 0
        if priority is None and self._key is None:
            raise ArgumentError("This queue needs a priority for each element. Pass one, or give the Queue a key=.")
        if priority is None and self._key:
            priority = self._key(element)
        if not isinstance(priority, numbers.Real):
            raise ArgumentTypeError(f"A priority must be a number, not {type(priority).__name__}")
        if priority != priority:
            raise ArgumentError("A priority cannot be NaN.")
        return nested.deep_copy(element), priority  # type: ignore[return-value]

    def _batch(self, count: int, padded: bool, shapes: Any, values: Any) -> GetRequest:
        count, exchange = check_count("count", count), self._exchange
        if count + exchange.reserve > self.capacity and not self.closed:
            keeps = f" and keeps min_after_dequeue={exchange.reserve}" if exchange.reserve else ""
            raise ArgumentError(
                f"get_many({count}) could never be served: the queue holds {self.capacity}{keeps}. Raise its capacity."
            )
        pads = check_flag("padded", padded) or shapes is not None or values is not None
        return GetRequest(count, count, Padding(shapes, values).collate if pads else collate)


def _timeout(seconds: Any) -> float | None:
    if seconds is None or seconds == math.inf:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
        raise ArgumentError(f"timeout_seconds must be None or a number from 0 up, not {seconds!r}")
    return float(seconds)
