"""Operators that are made of other operators, with a user's function wrapped to fit."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiorecords.arguments import check_flag, check_function, check_int, check_width, function_name, is_async
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.plan import Plan, call
from aiorecords.errors import ArgumentError, BatchError
from aiorecords.ops.enumerate import Seeded
from aiorecords.ops.execution.runners import Execution
from aiorecords.ops.group_by_window import Groups
from aiorecords.ops.map import Map
from aiorecords.ops.repeat import TakeWhile
from aiorecords.values.collate import collate
from aiorecords.values.padding import Padding
from aiorecords.workers.steps import Step

Function = Callable[..., Any]


def execution(
    fn: Function,
    workers: object = 0,
    threads: object = 0,
    concurrency: object = None,
    ordered: object = True,
    initializer: Callable[[], object] | None = None,
    timeout_seconds: float | None = None,
) -> Execution:
    """The checked settings of a map or a filter."""
    widths = {"workers": workers, "threads": threads, "concurrency": concurrency or 0}
    workers, threads, concurrency = (check_width(name, value) for name, value in widths.items())
    if bool(workers) + bool(threads) + bool(concurrency) > 1:
        raise ArgumentError("Pass only one of workers=, threads= and concurrency=.")
    if is_async(fn) and (workers or threads):
        raise ArgumentError("An async def function runs on an event loop. Pass concurrency= to run many at once.")
    if not workers and (initializer is not None or timeout_seconds is not None):
        raise ArgumentError("initializer= and timeout_seconds= are for worker processes. Pass workers= too.")
    if timeout_seconds is not None and not (
        isinstance(timeout_seconds, int | float) and 0 < timeout_seconds < math.inf
    ):
        raise ArgumentError(f"timeout_seconds must be a positive number, not {timeout_seconds!r}")
    if initializer is not None:
        check_function("initializer", initializer)
    if workers:
        from aiorecords.workers.pool import check_sendable

        check_sendable((fn, initializer))
    settings = Execution(workers, 0, 0, check_flag("ordered", ordered), initializer, timeout_seconds)
    if is_async(fn):
        return replace(settings, concurrency=concurrency or 1)
    return replace(settings, threads=threads or concurrency)


def step(operator: str, fn: Function, wrapped: Function | None = None, *, is_filter: bool = False) -> Step:
    """`fn`, or `wrapped` in its place, under the name by which errors and stats refer to it."""
    return Step(wrapped or fn, is_filter, f"{operator}({function_name(fn)})")


def random_map(source: Plan, fn: Function, seed: int | None, settings: Execution) -> Plan:
    def with_generator(entry: tuple[int, int, Any]) -> Any:
        key, ordinal, element = entry
        return fn(element, np.random.Generator(np.random.PCG64([key, ordinal])))

    return Map(Seeded(source, Draws(seed)), step("random_map", fn, with_generator), settings)


def take_while(source: Plan, predicate: Function) -> Plan:
    return TakeWhile(Map(source, step("take_while", predicate, lambda element: (bool(predicate(element)), element))))


def groups(source: Plan, key_func: Function, size_func: Function, identity: str) -> Plan:
    """`(key, elements)` for each group."""

    def keyed(element: Any) -> tuple[Any, int, Any]:
        key = key_func(element)
        key = key.item() if isinstance(key, np.generic | np.ndarray) else key
        hash(key)  # Raises here, where the error can name the function.
        return key, check_int("window_size", size_func(key), 1), element

    return Groups(Map(source, step(identity.partition("(")[0], key_func, keyed)), identity)


def buckets(
    source: Plan,
    length_func: Function,
    boundaries: Sequence[int],
    sizes: Sequence[int],
    padding: Padding | None,
    *,
    pads_to_boundary: bool,
    drop_remainder: bool,
) -> Plan:
    name = "bucket_by_sequence_length"
    if len(sizes) != len(boundaries) + 1:
        raise ArgumentError(f"bucket_batch_sizes needs one more entry than the {len(boundaries)} bucket_boundaries.")
    if list(boundaries) != sorted(set(boundaries)):
        raise ArgumentError(f"bucket_boundaries must increase, but they are {list(boundaries)}.")

    def bucket(element: Any) -> int:
        length = length_func(element)
        if pads_to_boundary and (not boundaries or length >= boundaries[-1]):
            raise BatchError(f"An element has length {length}, and pad_to_bucket_boundary needs a boundary above that.")
        return bisect_right(boundaries, length)

    def batch(group: tuple[int, list[Any]]) -> Any:
        index, elements = group
        if padding is None:
            return collate(elements)
        return replace(padding, open_size=boundaries[index] - 1 if pads_to_boundary else None).collate(elements)

    plan = groups(source, bucket, sizes.__getitem__, call(name, boundaries, sizes, drop_remainder=drop_remainder))
    if drop_remainder:
        plan = Map(plan, Step(lambda group: len(group[1]) == sizes[group[0]], True, "drop_remainder()"))
    return Map(plan, Step(batch, label="pad()"))
