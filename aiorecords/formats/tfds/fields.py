"""Turning the flat lists that an Example stores for one feature into its value.

Every list is parsed as one of any length, and compared with the feature's shape afterwards. So no shape in the metadata
reserves memory that the records do not fill, and what does grow (zlib, images, defaults) is charged to an `Allowance`.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiorecords._native import arrays
from aiorecords.formats.example.columns import ColumnLayout, ColumnRequest, VariableColumn
from aiorecords.formats.tfds.features import Dimensions, Leaf
from aiorecords.formats.tfds.images import TfdsImageDecoder
from aiorecords.formats.tfds.messages import InvalidTfds, shown
from aiorecords.values.collate import object_array
from aiorecords.values.composite import Array, Ragged

_NUMPY_NAMES = {"string": "object", "bfloat16": "float32"}


@dataclass(slots=True)
class Allowance:
    """The bytes that one record has decoded to, beyond those that it stores."""

    limit: int
    used: int = 0

    def spend(self, nbytes: int) -> None:
        self.used += nbytes
        if self.used > self.limit:
            raise InvalidTfds(
                f"with it the record decodes to more than max_record_bytes={self.limit}. Raise that limit if records "
                "this large are expected."
            )


class TfdsField:
    def __init__(self, leaf: Leaf, requests: list[ColumnRequest], decodes_images: bool, max_bytes: int) -> None:
        """Appends the columns that it needs to `requests`."""
        self._image = None
        if leaf.encoding == "image" and not decodes_images:
            leaf = leaf._replace(dtype="string", shape=(), encoding="none")
        elif leaf.encoding == "image":
            if len(leaf.shape) != 3 or (leaf.shape[2] or 0) > (1 if leaf.dtype == "float32" else 4):
                raise InvalidTfds(f"feature {shown(leaf.key)} is no still image. Pass decode_images=False.")
            self._image = TfdsImageDecoder(leaf.dtype, leaf.shape[2], max_bytes)
        self._leaf = leaf
        self._dtype = np.dtype(_NUMPY_NAMES.get(leaf.dtype, leaf.dtype))
        self._sizes = leaf.lengths + leaf.shape
        self._is_encoded = leaf.encoding != "none"
        self._is_optional = leaf.is_optional and not leaf.lengths and None not in leaf.shape
        self._width = math.prod(size or 0 for size in self._sizes)
        self.is_dense = None not in self._sizes and len(leaf.lengths) < 2 and leaf.encoding in ("none", "bytes")
        """Whether `dense` may be called."""
        self.default_bytes = self._is_optional * self._width * self._dtype.itemsize
        self._columns = slice(len(requests), len(requests) + len(stored := self._stored_lists()))
        requests += [ColumnRequest(key, False, ColumnLayout.RAGGED64, kind) for key, kind in stored]

    def _stored_lists(self) -> list[tuple[str, str]]:
        """The key and type of its values, of their shapes if those are stored, and of any row lengths."""
        leaf = self._leaf
        kind = "bytes" if self._is_encoded else {"O": "bytes", "f": "float32"}.get(self._dtype.kind, "int64")
        lists = (
            [(f"{leaf.key}/value", kind), (f"{leaf.key}/shape", "int64")] if leaf.stores_shape else [(leaf.key, kind)]
        )
        if len(leaf.lengths) < 2:
            return lists
        rows = [(f"{lists[0][0]}/ragged_row_lengths_{level}", "int64") for level in range(len(leaf.lengths) - 1)]
        return [(f"{key}/ragged_flat_values", kind) for key, kind in lists] + rows

    def dense(self, columns: Sequence[VariableColumn], count: int) -> Array | None:
        """An array with a row for each of `count` records. None unless all are valid."""
        ((values, splits, longest, _),) = columns[self._columns.start].batches()
        width = math.prod(size or 0 for size in self._leaf.lengths) if self._is_encoded else self._width
        present = None
        # Most numpy calls release the GIL, and taking it back from a busy thread costs milliseconds.
        if len(values) != count * width and self._is_optional:
            present = splits[1:] > splits[:-1]
        found = count if present is None else int(present.sum())
        if longest > width or len(values) != found * width:
            return None
        if self._is_encoded:
            if set(map(len, values)) - {math.prod(size or 0 for size in self._leaf.shape) * self._raw_bytes}:
                return None
            values = self._from_raw(bytearray().join(values))
        rows = self._cast(values).reshape(found, *self._sizes)
        if present is None:
            return rows
        filled = self._default((count, *rows.shape[1:]))
        filled[present] = rows
        return filled

    def each(self, columns: Sequence[VariableColumn], allowance: Allowance) -> Iterator[Any]:
        """The value of each record, made only when it is asked for."""
        first, *others = columns[self._columns]
        values = first.values if self._is_encoded else self._cast(first.values)
        lists = [arrays.split(values, first.index_numbers.tolist())]
        lists += [arrays.split(other.values, other.index_numbers.tolist()) for other in others]
        try:
            for stored in zip(*lists, strict=True):
                yield self._value(allowance, *stored)
        except InvalidTfds as problem:
            raise InvalidTfds(f"feature {shown(self._leaf.key)}: {problem}") from None

    def _value(self, allowance: Allowance, values: Array, *others: Array) -> Any:
        leaf = self._leaf
        if self._is_optional and not len(values):
            allowance.spend(self.default_bytes)
            return self._default(leaf.shape)[()]
        if not self._is_encoded and len(leaf.lengths) < 2:
            value = _reshaped(values, self._sizes)
            return value if self._sizes else value[()]
        if not self._is_encoded:
            return _ragged(_reshaped(values, (None, *leaf.shape)), others, leaf.lengths)
        count = len(_reshaped(values, (1,) if not leaf.lengths else leaf.lengths if len(leaf.lengths) < 2 else (None,)))
        shapes = _reshaped(others[0], (count, len(leaf.shape))).tolist() if leaf.stores_shape else [leaf.shape] * count
        items = [self._item(allowance, data, tuple(shape)) for data, shape in zip(values, shapes, strict=True)]
        if not leaf.lengths:
            return items[0] if leaf.shape else items[0][()]
        return _ragged(self._stacked(items), others[leaf.stores_shape :], leaf.lengths)

    def _item(self, allowance: Allowance, data: bytes, shape: Dimensions) -> Array:
        if self._image:
            pixels = self._image.decode(data)
            allowance.spend(pixels.nbytes)
            return pixels
        pairs = zip(shape, self._leaf.shape, strict=True)
        if any(size is not None and (size < 0 or stated not in (None, size)) for size, stated in pairs):
            raise InvalidTfds(f"its stored shape {shape} does not fit {self._leaf.shape}.")
        if self._leaf.encoding == "zlib":
            size = math.inf if None in shape else math.prod(size or 0 for size in shape) * self._raw_bytes
            data = _decompressed(data, size, allowance)
        if len(data) % self._raw_bytes:
            raise InvalidTfds(f"its {len(data)} bytes are no whole number of {self._leaf.dtype} values.")
        return _reshaped(self._from_raw(bytearray(data)), shape)

    def _stacked(self, items: list[Array]) -> Array:
        if not items:
            return np.empty([0, *(size or 0 for size in self._leaf.shape)], self._dtype)
        if len({item.shape for item in items}) > 1:
            return object_array(items)
        stacked = arrays.empty((len(items), *items[0].shape), self._dtype)
        for index in reversed(range(len(items))):
            stacked[index] = items.pop()
        return stacked

    @property
    def _raw_bytes(self) -> int:
        return 2 if self._leaf.dtype == "bfloat16" else self._dtype.itemsize

    def _from_raw(self, data: bytearray) -> Array:
        if self._leaf.dtype == "bfloat16":
            return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
        # A byte other than 0 or 1 would make a bool that equals neither.
        return np.frombuffer(data, np.uint8) != 0 if self._dtype.kind == "b" else np.frombuffer(data, self._dtype)

    def _cast(self, values: Array) -> Array:
        if values.dtype == self._dtype:
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            return values.view(np.uint64) if self._dtype == np.uint64 else arrays.copy(values, self._dtype)

    def _default(self, shape: Any) -> Array:
        kind, fill = self._dtype.kind, b""
        if kind == "f":
            # TFDS passes the default through float32, which cannot hold float64's minimum.
            return np.full(shape, -np.inf if self._dtype == np.float64 else np.finfo(self._dtype).min, self._dtype)
        return np.full(shape, fill if kind == "O" else kind == "i" and np.iinfo(self._dtype).min, self._dtype)


def _reshaped(values: Array, shape: Dimensions) -> Array:
    try:
        return values.reshape([-1 if size is None else size for size in shape])
    except ValueError:
        if not len(values) and None in shape and 0 in shape:
            return values.reshape([size or 0 for size in shape])
        problem = f"it has {len(values)} values" if len(values) else "it is missing or empty"
        raise InvalidTfds(f"{problem}, where features.json gives the shape {shape}.") from None


def _ragged(values: Array, row_lengths: Sequence[Array], stated: Dimensions) -> Array | Ragged:
    """`values` in rows of `row_lengths`, outermost first."""
    result: Array | Ragged = values
    count = len(values)
    for lengths, size in zip(map(np.ndarray.tolist, reversed(row_lengths)), reversed(stated), strict=False):
        if sum(lengths) != count or min(lengths, default=0) < 0 or (size is not None and set(lengths) - {size}):
            raise InvalidTfds(f"its row lengths do not fit its {count} items and the lengths {stated}.")
        result, count = Ragged(result, np.cumsum([0, *lengths], dtype=np.int64)), len(lengths)
    if stated[0] not in (None, count):
        raise InvalidTfds(f"it has {count} items, where features.json gives {stated[0]}.")
    return result


def _decompressed(data: bytes, size: float, allowance: Allowance) -> bytes:
    """`size` is infinite where the shape does not tell it."""
    if size < math.inf:
        allowance.spend(int(size))
    stream = zlib.decompressobj()
    try:
        raw = stream.decompress(
            data, int(min(size if size < math.inf else allowance.limit - allowance.used, 1 << 62)) + 1
        )
    except zlib.error as error:
        raise InvalidTfds(f"it cannot be decompressed ({error}).") from None
    if size == math.inf:
        allowance.spend(len(raw))
    if len(raw) > size:
        raise InvalidTfds(f"it decompresses to more than the {size} bytes of its shape.")
    if not stream.eof:
        raise InvalidTfds("its compressed data is truncated.")
    return raw
