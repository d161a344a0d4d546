"""A plan as a source of Ray Data: one read task for each shard of one epoch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

from aiorecords.adapters.iteration import open_iterator
from aiorecords.engine import Plan
from aiorecords.engine.budget import BASE_BYTES
from aiorecords.engine.checkpoint.epochs import begin_epoch
from aiorecords.errors import ArgumentError, BatchError
from aiorecords.ops.batch import batching_of
from aiorecords.ops.repeat import is_endless
from aiorecords.ops.sharding.ranks_and_workers import worker_shard
from aiorecords.values import nested
from aiorecords.values.collate import batch_size, collate, object_array, stack_leaves
from aiorecords.values.composite import Ragged, Sparse
from aiorecords.workers.pickling import Codec

BLOCK_BYTES = 8 << 20


def to_ray(plan: Plan, num_tasks: int | None, batched: bool | None) -> Any:
    if is_endless(plan):
        raise ArgumentError("Ray Data needs a dataset that ends. Leave out repeat(), or give it a count.")
    if num_tasks is None:
        if not ray.is_initialized():
            ray.init()  # As every reader of Ray Data does.
        num_tasks = max(1, int(ray.cluster_resources().get("CPU", 1)))
    worker_shard(plan, 0, num_tasks)  # Raises here if the plan cannot be divided.
    setup = Codec().dump_bytes((plan, begin_epoch(plan)))
    source = AiorecordsDatasource(setup, num_tasks, batching_of(plan) is not None if batched is None else batched)
    return ray.data.read_datasource(source, override_num_blocks=num_tasks)


class AiorecordsDatasource(Datasource):  # type: ignore[misc]
    """Ray shows this name in its progress bars and statistics."""

    def __init__(self, setup: bytes, num_tasks: int, is_batched: bool) -> None:
        super().__init__()
        self._read = functools.partial(_read, setup, is_batched, num_tasks)
        self._num_tasks = num_tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ReadTask(functools.partial(self._read, number), unknown) for number in range(self._num_tasks)]


def _read(setup: bytes, is_batched: bool, num_tasks: int, number: int) -> Iterator[Any]:
    plan, start = Codec().load(setup)
    with open_iterator(worker_shard(plan, number, num_tasks), start, BASE_BYTES) as elements:
        for batch in elements if is_batched else _batches(elements):
            batch_size(batch)  # Raises unless all its arrays have a row for each element.
            columns = list(_columns(batch))
            if len(dict(columns)) < len(columns):
                raise BatchError(f"Two fields would share a column name in {[name for name, _ in columns]}.")
            yield BlockAccessor.batch_to_block(dict(columns))


def _batches(rows: Iterator[Any]) -> Iterator[Any]:
    held, nbytes = [], 0
    for row in rows:
        held.append(row)
        nbytes += nested.estimate_bytes(row)
        if nbytes >= BLOCK_BYTES:
            yield collate(held, _stack)
            held, nbytes = [], 0
    if held:
        yield collate(held, _stack)


def _stack(values: Sequence[Any], keys: tuple[Any, ...]) -> Any:
    try:
        return stack_leaves(values, keys)
    except BatchError:
        return object_array(values)  # Unlike a batch, a column may hold rows of many shapes.


def _columns(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if (parts := nested.children(value)) is None:
        yield name or "item", _column(value)
    else:
        for key, part in parts.items():
            yield from _columns(part, f"{name}/{key}" if name else f"item_{key}" if type(key) is int else str(key))


def _column(leaf: Any) -> Any:
    if isinstance(leaf, Sparse):
        leaf = _as_ragged(leaf)
    return _arrow_lists(leaf) if isinstance(leaf, Ragged) else leaf


def _as_ragged(sparse: Sparse) -> Ragged:
    """The rows of a VarLenFeature, which are packed to the left. Any other sparse value has no column type."""
    if sparse.indices.shape[1] == 2:
        rows, places = sparse.indices.T
        splits = np.searchsorted(rows, np.arange(sparse.dense_shape[0] + 1))
        if np.array_equal(places, np.arange(len(rows)) - splits[rows]):
            return Ragged(sparse.values, splits)
    raise BatchError("Ray Data has no sparse columns. Call to_dense() in a map, or parse with RaggedFeature.")


def _arrow_lists(values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, Ragged):
        return pa.LargeListArray.from_arrays(values.row_splits.astype(np.int64), _arrow_lists(values.values))
    if values.ndim > 1:
        inner = values.reshape(len(values) * values.shape[1], *values.shape[2:])
        return _arrow_lists(Ragged(inner, np.arange(len(values) + 1) * values.shape[1]))
    return pa.array(values, pa.binary() if values.dtype == object and not len(values) else None)
