"""The one check that every operator must pass."""

import asyncio
import contextlib
import dataclasses
import json
from unittest import mock

import numpy as np

from aiorecords.engine.cursor import Cursor
from aiorecords.engine.plan import Plan


def plain(value):
    """`value` in a form that == compares exactly, types and shapes included."""
    if isinstance(value, np.ndarray | np.generic):
        return (type(value).__name__, str(value.dtype), value.shape, plain(value.tolist()))
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value).__name__, plain(vars(value))
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(part) for part in value]
    return type(value).__name__, value


def lists(dataset):
    return [batch.tolist() for batch in dataset]


def collect_async(iterable):
    async def collect():
        return [element async for element in iterable]

    return asyncio.run(collect())


def until_error(iterable, kind):
    """The elements before the error, and the error."""
    elements = []
    try:
        for element in iterable:
            elements.append(element)
    except kind as error:
        return elements, error
    raise AssertionError(f"no {kind.__name__} after {len(elements)} elements")


def through_json(state):
    copy = json.loads(json.dumps(state))
    assert copy == state
    return copy


@contextlib.contextmanager
def chunks_of(size):
    """Cut every operator's output into chunks of at most `size` elements."""
    open_whole = Plan.open

    def open_cut(plan, parent, position, *args, **changes):
        whole = open_whole(plan, parent, position, *args, **changes)

        async def cut():
            while chunk := await whole.pull(size):
                yield chunk

        return Cursor(whole.scope, cut(), position)

    with mock.patch.object(Plan, "open", open_cut):
        yield


def run_with_states(iterator):
    """Every element, and the states before the first and after each."""
    elements, states = [], [through_json(iterator.state_dict())]
    for element in iterator:
        elements.append(plain(element))
        states.append(through_json(iterator.state_dict()))
    return elements, states


def check_pipeline(build, expected=None, *, epoch=0, sizes=(1, 3)):
    """The same output sync and async, at any chunk size, and after a resume at every step, also of a resumed run."""
    elements, states = run_with_states(build().iterator(epoch=epoch))
    if expected is not None:
        assert elements == list(map(plain, expected))
    assert list(map(plain, collect_async(build().iterator(epoch=epoch)))) == elements
    with contextlib.suppress(TypeError):
        assert len(build()) == len(elements)
    for size in sizes:
        with chunks_of(size):
            again, cut_states = run_with_states(build().iterator(epoch=epoch))
        assert again == elements
        # States taken at one chunk size resume at another.
        start = sizes.index(size) + 1
        states[start :: len(sizes) + 1] = cut_states[start :: len(sizes) + 1]
    for step, state in enumerate(states):
        with chunks_of(2) if step % 2 else contextlib.nullcontext():
            rest, later_states = run_with_states(build().iterator(state))
        assert rest == elements[step:], f"resumed after {step} elements"
        if step % 3 == 0:
            hop = min(len(rest), step % 2 + 1)
            assert list(map(plain, build().iterator(later_states[hop]))) == rest[hop:]
    return elements


def check_random_pipeline(build):
    """As `check_pipeline`, for a seeded pipeline, whose output must also differ from epoch to epoch."""
    assert check_pipeline(build, epoch=3) != list(map(plain, build()))
