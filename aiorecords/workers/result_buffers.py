"""A pool of private memory for the arrays that workers return, reused once nothing refers to them.

The allocator would return the freed memory to the OS, and faulting it in again costs several times the copy.
Each worker has its own pool. The native one (`core.Block`) has one limit for the whole process, which a large batch
from several workers exceeds.
"""

import weakref
from typing import Any

import numpy as np

_MAX_IDLE_BYTES = 64 * 1024 * 1024


class ResultBufferPool:
    """One thread allocates. Blocks are released by whichever thread drops the last view, so nothing here locks."""

    def __init__(self) -> None:
        self._idle: dict[int, list[Any]] = {}
        self._in_use: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def allocate(self, size: int) -> Any:
        """A writable array of `size` bytes that nothing else refers to."""
        step = 1 << max(size.bit_length() - 4, 0)
        capacity = -(-size // step) * step
        try:
            block = self._idle[capacity].pop()
        except (KeyError, IndexError):
            block = np.empty(capacity, np.uint8)
            if self._idle_bytes() > _MAX_IDLE_BYTES // 2:
                self._idle = {}  # the sizes have changed
        # Through a memoryview, or numpy would base later views on the block and let this one die before them.
        view = np.frombuffer(memoryview(block), np.uint8, size)
        reference = weakref.ref(view, self._release)
        self._in_use[id(reference)] = reference, block
        return view

    def close(self) -> None:
        """Free the idle blocks. A block in use is freed with its last view."""
        self._in_use.clear()
        self._idle = {}

    def _release(self, reference: weakref.ref[Any]) -> None:
        _, block = self._in_use.pop(id(reference), (None, None))
        if block is not None and self._idle_bytes() + len(block) <= _MAX_IDLE_BYTES:
            self._idle.setdefault(len(block), []).append(block)

    def _idle_bytes(self) -> int:
        return sum(capacity * len(blocks) for capacity, blocks in self._idle.copy().items())
