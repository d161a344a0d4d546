from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Int64s: TypeAlias = NDArray[np.int64]
_Buffers: TypeAlias = tuple[Any, ...]
_Packed: TypeAlias = tuple[_Buffers, Block]

# binding/block.c

@final
class Block:
    """Writable bytes, not cleared, whose memory goes back to a pool when the last view of them is gone."""

    def __new__(cls, size: int, /) -> Block: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def release_idle_blocks() -> None:
    """Give the pool's memory back to the system."""

# binding/records.c

def record_bytes(buffers: _Buffers, table: _Int64s, /) -> list[bytes]: ...
def gather_records(buffers: _Buffers, table: _Int64s, /) -> _Packed: ...
def join_records(parts: list[tuple[_Buffers, _Int64s]], /) -> _Packed: ...

# binding/arena.c

@final
class Arena:
    def exchange(self, buffers: _Buffers, table: _Int64s, slots: _Int64s, keep_evicted: bool, /) -> _Packed: ...
    def read(self, slots: _Int64s, /) -> _Packed: ...
