"""The one check that every operator must pass, which is that of `aiorecords.testing`, and its parts."""

from unittest import mock

from aiorecords import testing
from aiorecords.engine.run import Run

plain = testing._plain
collect_async = testing._collect_async
through_json = testing._through_json
run_with_states = testing._run_with_states


def lists(dataset):
    return [batch.tolist() for batch in dataset]


def until_error(iterable, kind):
    """The elements before the error, and the error."""
    elements = []
    try:
        for element in iterable:
            elements.append(element)
    except kind as error:
        return elements, error
    raise AssertionError(f"no {kind.__name__} after {len(elements)} elements")


def chunks_of(size):
    """A context in which every operator's output is cut into chunks of at most `size` elements."""
    return mock.patch.object(Run, "max_chunk_elements", size)


def check_pipeline(build, expected=None, *, epoch=0, sizes=(1, 3)):
    """As `testing.check_pipeline`, in any epoch and at any chunk sizes. Returns the elements, made `plain`."""
    return testing._check(build, expected, epoch, sizes)


def check_random_pipeline(build):
    """As `check_pipeline`, for a seeded pipeline, whose output must also differ from epoch to epoch."""
    assert check_pipeline(build, epoch=3) != list(map(plain, build()))
