"""Check that a pipeline, with your own formats and functions in it, repeats and resumes exactly."""

import asyncio
import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from aiorecords.arguments import check_function
from aiorecords.dataset import Dataset, plan_of
from aiorecords.engine.iterator import DatasetIterator
from aiorecords.errors import ArgumentError
from aiorecords.workers.steps import add_note

__all__ = ["check_pipeline"]

_SHOWN_CHARACTERS = 200


def check_pipeline(build: Callable[[], Dataset[Any]], expected: Iterable[Any] | None = None) -> None:
    """Raise `AssertionError`, with the step and the difference, unless the datasets that `build()` gives all agree.

    They must give the same elements, which are `expected` if that is given: with `for` and `async for`, in chunks of
    several sizes, and after a resume from a JSON copy of the state at every step. `len` must match, if there is one.
    Types, dtypes and shapes count, and NaN equals NaN.

    It runs the pipeline more than once for each element, so give it a few dozen, and seed whatever is random.

    >>> ar.testing.check_pipeline(lambda: ar.range(6).shuffle(4, seed=1).batch(2))
    >>> ar.testing.check_pipeline(lambda: ar.range(3), [0, 1, 2.0])
    Traceback (most recent call last):
    AssertionError: Against the expected elements: element 2 has type int, not float.
    """
    check_function("check_pipeline", build)
    if plan_of("build must return", build()).length(may_read=False) == math.inf:
        raise ArgumentError("check_pipeline needs a pipeline that ends. Add take().")
    _check(build, expected)


def _check(
    build: Callable[[], Dataset[Any]], expected: Iterable[Any] | None, epoch: int = 0, sizes: Sequence[int] = (1, 3)
) -> list[Any]:
    """The elements, as `_plain` gives them."""

    def run(what: str, step: int, size: int | None, state: Any = None) -> list[Any]:
        """The states of a run that must give the elements from `step` on."""
        with _noted(what):
            iterator = build().iterator(state, epoch if state is None else None)
            iterator._run.max_chunk_elements = size
            found, states = _run_with_states(iterator)
        _compare(what, found, elements[step:], step)
        return states

    elements, states = _run_with_states(build().iterator(epoch=epoch))
    if expected is not None:
        _compare("Against the expected elements", elements, list(map(_plain, expected)))
    with _noted(what := "In a second run, with async for"):
        found = _collect_async(build().iterator(epoch=epoch))
    _compare(what, list(map(_plain, found)), elements)
    with contextlib.suppress(TypeError):
        if (length := len(build())) != len(elements):
            raise AssertionError(f"len() is {length}, but there are {len(elements)} elements.")
    for start, size in enumerate(sizes, 1):
        # States taken at one chunk size resume at another.
        states[start :: len(sizes) + 1] = run(f"In chunks of {size}", 0, size)[start :: len(sizes) + 1]
    hops = []
    for step, state in enumerate(states):
        later_states = run(f"Resumed at step {step}", step, 2 if step % 2 else None, state)
        hop = min(len(elements) - step, step % 2 + 1)
        hops.append((step, step + hop, later_states[hop]))
    for first, step, state in hops[::3]:
        run(f"Resumed at step {first} and again at step {step}", step, None, state)
    return elements


@contextlib.contextmanager
def _noted(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        add_note(error, f"{what}. The first run of check_pipeline raised nothing.")
        raise


def _run_with_states(iterator: DatasetIterator[Any]) -> tuple[list[Any], list[Any]]:
    """Every element, and the states before the first and after each."""
    with iterator:
        elements, states = [], [_through_json(iterator.state_dict())]
        for element in iterator:
            elements.append(_plain(element))
            states.append(_through_json(iterator.state_dict()))
    return elements, states


def _collect_async(iterable: Any) -> list[Any]:
    async def collect() -> list[Any]:
        return [element async for element in iterable]

    if asyncio._get_running_loop() is None:
        return asyncio.run(collect())
    with ThreadPoolExecutor(1) as thread:  # As in a notebook.
        return thread.submit(asyncio.run, collect()).result()


def _through_json(state: Any) -> Any:
    if (copy := json.loads(json.dumps(state))) != state:
        raise AssertionError(f"JSON changes the state {state} into {copy}.")
    return copy


def _plain(value: Any) -> Any:
    """`value` in a form that == compares exactly: a dict of such forms, or a type's name and then the content."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic) or hasattr(type(value), "__array__"):
        array = np.asanyarray(value)
        return kind, str(array.dtype), array.shape, _plain(array.tolist())
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return kind, _plain(getattr(value, "__dict__", fields))
    if isinstance(value, tuple | list):
        return kind, [_plain(part) for part in value]
    # A tuple compares by identity first, so this one NaN equals itself.
    return kind, math.nan if isinstance(value, float) and math.isnan(value) else value


def _compare(what: str, found: list[Any], wanted: list[Any], first: int = 0) -> None:
    for number, (one, other) in enumerate(zip(found, wanted, strict=False), first):
        if one != other:
            raise AssertionError(f"{what}: {_difference(f'element {number}', one, other)}.")
    if len(found) != len(wanted):
        raise AssertionError(f"{what}: it ends after {first + len(found)} elements, not {first + len(wanted)}.")


def _difference(path: str, found: Any, wanted: Any) -> str:
    """The first place where two unequal results of `_plain` differ."""
    pair = [("dict", form) if isinstance(form, dict) else form for form in (found, wanted)]
    for fact, one, other in zip(("type", "dtype", "shape"), pair[0][:-1], pair[1][:-1], strict=False):
        if one != other:
            return f"{path} has {fact} {one}, not {other}"
    found, wanted = pair[0][-1], pair[1][-1]
    if type(found) is type(wanted) is tuple:  # The values of an array.
        return _difference(path, found, wanted)
    if type(found) is type(wanted) is list:
        if len(found) != len(wanted):
            return f"{path} has length {len(found)}, not {len(wanted)}"
        found, wanted = dict(enumerate(found)), dict(enumerate(wanted))
    if type(found) is type(wanted) is dict:
        if found.keys() != wanted.keys():
            return f"{path} has the keys {list(found)}, not {list(wanted)}"
        key = next(key for key in found if found[key] != wanted[key])
        return _difference(f"{path}[{key!r}]", found[key], wanted[key])
    return f"{path} is {found!r:.{_SHOWN_CHARACTERS}}, not {wanted!r:.{_SHOWN_CHARACTERS}}"
