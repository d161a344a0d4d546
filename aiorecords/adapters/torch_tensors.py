"""Arrays to PyTorch tensors that share their memory, and from there to pinned memory and to a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from aiorecords.engine import Call, Plan, operator
from aiorecords.ops.map import Map
from aiorecords.values import nested
from aiorecords.values.composite import Ragged, Sparse


def to_tensors(element: Any) -> Any:
    """Numeric arrays become tensors, and arrays of bytes or str become lists, as in PyTorch's own batches."""
    return _map_arrays(_tensor, element)


def pinning(plan: Plan) -> Plan:
    """`plan`, with its elements copied into pinned tensors on a thread of the pipeline."""
    return _Pin(plan, _pinned, Call("pin_memory"))


@operator
class _Pin(Map):
    def identity(self) -> None:
        return None  # So that a checkpoint loads with or without pinning.


class Transfer:
    """Copies elements to a device. On CUDA that happens on a stream of its own, beside the step before."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def start(self, element: Any) -> Any:
        if self._stream is None:
            return _map_tensors(lambda tensor: tensor.to(self._device), element), None
        with torch.cuda.stream(self._stream):
            moved = _map_tensors(lambda tensor: tensor.to(self._device, non_blocking=True), element)
        return moved, self._stream.record_event()

    def finish(self, started: Any) -> Any:
        """The element that `start` was given, ready for the caller's stream."""
        element, copied = started
        if self._stream is not None:
            stream = torch.cuda.current_stream(self._stream.device)
            stream.wait_event(copied)
            # Or the allocator would reuse the memory for a later copy while the step still reads it.
            _map_tensors(lambda tensor: tensor.record_stream(stream), element)
        return element


def _pinned(element: Any) -> Any:
    return _map_tensors(lambda tensor: tensor.pin_memory(), to_tensors(element))


def _map_tensors(fn: Callable[[Any], Any], element: Any) -> Any:
    return _map_arrays(lambda leaf: fn(leaf) if isinstance(leaf, torch.Tensor) else leaf, element)


def _map_arrays(fn: Callable[[Any], Any], element: Any) -> Any:
    def visit(leaf: Any) -> Any:
        if type(leaf) is np.ndarray:
            return fn(leaf)
        if isinstance(leaf, Sparse | Ragged):
            return type(leaf)(*map(visit, leaf))
        if type(leaf) is list and leaf and not isinstance(leaf[0], bytes | str | int | float):
            return [nested.map_leaves(visit, item) for item in leaf]
        return fn(leaf)

    return nested.map_leaves(visit, element)


def _tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.number | np.bool_):
        leaf = np.array(leaf)
    if not isinstance(leaf, np.ndarray):
        return leaf
    if leaf.dtype.kind in "OSUT":
        return leaf.tolist()
    if leaf.dtype.kind not in "biufc":
        return _tensor(leaf.view(np.uint16)).view(torch.bfloat16) if leaf.dtype.name == "bfloat16" else leaf
    if not (leaf.flags.behaved and leaf.dtype.isnative) or min(leaf.strides, default=0) < 0:
        leaf = leaf.astype(leaf.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(leaf)
