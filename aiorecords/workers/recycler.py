"""Private memory for the arrays that workers return, used again once nothing refers to them.

The allocator would hand the freed memory back to the system, and faulting it in again costs several times the copy.
"""

import weakref
from typing import Any

import numpy as np

_IDLE_BYTES = 64 * 1024 * 1024


class Recycler:
    """Lends blocks to one thread. They come back from whichever thread drops the last view, so nothing here locks."""

    def __init__(self) -> None:
        self._idle: dict[int, list[Any]] = {}
        self._lent: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def allocate(self, size: int) -> Any:
        """A writable array of `size` bytes that nothing else refers to."""
        step = 1 << max(size.bit_length() - 4, 0)
        capacity = -(-size // step) * step
        try:
            block = self._idle[capacity].pop()
        except (KeyError, IndexError):
            block = np.empty(capacity, np.uint8)
            if self._idle_bytes() > _IDLE_BYTES // 2:
                self._idle = {}  # the sizes have changed
        # Through a memoryview, or numpy would base later views on the block and let the loan die before them.
        loan = np.frombuffer(memoryview(block), np.uint8, size)
        reference = weakref.ref(loan, self._take_back)
        self._lent[id(reference)] = reference, block
        return loan

    def close(self) -> None:
        """Free what is idle. What is lent is freed with its last view."""
        self._lent.clear()
        self._idle = {}

    def _take_back(self, reference: weakref.ref[Any]) -> None:
        _, block = self._lent.pop(id(reference), (None, None))
        if block is not None and self._idle_bytes() + len(block) <= _IDLE_BYTES:
            self._idle.setdefault(len(block), []).append(block)

    def _idle_bytes(self) -> int:
        return sum(capacity * len(blocks) for capacity, blocks in self._idle.copy().items())
