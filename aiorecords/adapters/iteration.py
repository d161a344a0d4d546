"""How adapters iterate a plan."""

from collections.abc import Iterator
from typing import Any

from aiorecords.engine import Plan
from aiorecords.engine.checkpoint.epochs import begin_epoch
from aiorecords.engine.checkpoint.start import Start
from aiorecords.engine.iterator import DatasetIterator


def open_iterator(plan: Plan, start: Start, memory_bytes: int | None = None) -> DatasetIterator[Any]:
    return DatasetIterator(plan, start, memory_bytes=memory_bytes, check_files=True)


def next_epoch(plan: Plan) -> Iterator[Any]:
    """Takes its epoch only at the first element, since frameworks also make iterators that they never use."""
    with open_iterator(plan, begin_epoch(plan)) as elements:
        yield from elements
