"""Serializing a chunk's elements without pickle: a JSON descriptor, and the arrays and strings that it points to.

Values of one type are stored together as a column, so a thousand small dicts cost about as much as one. Reading
imports nothing and calls nothing that the bytes name. docs/caching.md describes the format.
"""

import dataclasses
import json
import struct
import sys
from collections import OrderedDict
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise, repeat
from math import prod
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from aiorecords._native import arrays as pooled
from aiorecords.errors import EncodeError
from aiorecords.formats import records
from aiorecords.formats.records import Records
from aiorecords.formats.text.lines import Lines
from aiorecords.values import nested
from aiorecords.values.composite import Array
from aiorecords.values.items import Batches, Columns, Items, Objects

ALIGNMENT = 64
MAX_UNBACKED_VALUES = 1 << 22
"""How many values a chunk may have beyond `VALUES_PER_BYTE`. None and empty arrays take no bytes, however many."""
VALUES_PER_BYTE = 16

_CYCLE_CHECK_DEPTH = 6
_LENGTH = struct.Struct("<Q")
_NUMBERS: dict[type, str] = {bool: "|b1", int: "<i8", float: "<f8", complex: "<c16"}
_SEQUENCES: dict[str, Any] = {"list": list, "set": set, "frozenset": frozenset, "tuple": tuple}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_KEPT_COLUMNS = [records.LENGTH, records.ORIGIN, records.NUMBER, records.OFFSET]

Descriptor = list[Any]


def encode_items(items: Items, metadata: object) -> list[bytes | memoryview]:
    """Serialize `items` as a list of buffers, which may be views of its arrays. `metadata` is any JSON value."""
    writer = _ElementWriter()
    try:
        text = json.dumps([metadata, writer.items(items)], separators=(",", ":")).encode()
    except RecursionError:
        raise EncodeError("cache(path) cannot store a value that holds itself, or is nested this deeply.") from None
    text += b" " * (-(_LENGTH.size + len(text)) % ALIGNMENT)
    return [_LENGTH.pack(len(text)), text, *writer.buffers]


def decode_items(data: memoryview) -> tuple[Items, Any]:
    """The elements and the metadata in `data`. Arrays may be views of it. Invalid bytes may raise any error."""
    start = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    metadata, descriptor = json.loads(bytes(data[_LENGTH.size : start]))
    return _ElementReader(data[start:]).items(descriptor), metadata


def storable_count(items: Items) -> int:
    """How many elements come before the first that `encode_items` refuses."""
    for index in range(len(items)):
        try:
            encode_items(items.slice(index, index + 1), None)
        except EncodeError:
            return index
    return len(items)


class _ElementWriter:
    def __init__(self) -> None:
        self.buffers: list[bytes | memoryview] = []
        self._size = 0
        self._depth = 0

    def items(self, items: Items) -> Descriptor:
        if isinstance(items, Batches):
            return ["batches", self.items(items.inner), self._array(items.splits)]
        if isinstance(items, Columns):
            return ["columns", len(items), items.plain, self._column([items.arrays])]
        if type(items) is Records or type(items) is Lines:
            packed = items.compact()
            table = packed.table[:, _KEPT_COLUMNS]
            origins, table[:, 1] = np.unique(table[:, 1], return_inverse=True)
            data = memoryview(packed.buffers[0])[: int(table[:, 0].sum())]
            names = list(map(records.origin_name, origins.tolist()))
            return ["lines" if type(items) is Lines else "records", names, self._array(table), self._put([data])]
        return ["objects", len(items), items.nbytes, self._column(items.tolist())]

    def _put(self, buffers: Sequence[bytes | memoryview]) -> int:
        start = self._size
        self._size += sum(map(len, buffers))
        padding = bytes(-self._size % ALIGNMENT)
        self.buffers += [*buffers, padding]
        self._size += len(padding)
        return start

    def _array(self, array: Array) -> Descriptor:
        return [dtype_to_descr(array.dtype), array.shape, self._put([_bytes_of(array)])]

    def _lengths(self, values: Sequence[Any]) -> Descriptor:
        return self._array(np.fromiter(map(len, values), "<i8", len(values)))

    def _column(self, values: Sequence[Any]) -> Descriptor:
        self._depth += 1
        if self._depth == _CYCLE_CHECK_DEPTH:
            _check_acyclic(list(values))
        descriptor = self._values(values)
        self._depth -= 1
        return descriptor

    def _values(self, values: Sequence[Any]) -> Descriptor:
        kinds = set(map(type, values))
        if len(kinds) > 1:
            return self._mixed(values, list(map(type, values)))
        kind = kinds.pop() if kinds else type(None)
        if kind is type(None):
            return ["none"]
        if kind is np.ndarray or kind is np.memmap:
            return self._arrays(values)
        if kind in _NUMBERS:
            try:
                return ["numbers", self._array(np.array(values, _NUMBERS[kind]))]
            except OverflowError:
                return ["long", list(map(hex, values))]
        if kind is Decimal:
            return ["decimals", list(map(str, values))]
        if kind in (bytes, bytearray, np.bytes_, str, np.str_):
            parts = [text.encode(errors="surrogatepass") for text in values] if issubclass(kind, str) else values
            return ["text", kind.__name__, self._lengths(parts), self._put([b"".join(parts)])]
        if issubclass(kind, np.generic):
            dtypes = [value.dtype for value in values]
            if len(set(dtypes)) > 1:
                return self._mixed(values, dtypes)
            return ["scalars", self._arrays([np.array(values, dtypes[0])])]
        return self._containers(kind, values)

    def _containers(self, kind: type, values: Sequence[Any]) -> Descriptor:
        if kind in _MAPPINGS.values():
            keys = list(map(tuple, values))
            if len(set(keys)) == 1 and all(type(key) is str for key in keys[0]):
                return ["fields", kind.__name__, keys[0], self._transposed([list(value.values()) for value in values])]
            flat = [*chain.from_iterable(keys)], [part for value in values for part in value.values()]
            return ["mappings", kind.__name__, self._lengths(values), *map(self._column, flat)]
        if kind is tuple and len(set(map(len, values))) == 1 and len(values[0]) <= 64:
            return ["tuples", self._transposed(values)]
        if kind in _SEQUENCES.values():
            return ["sequences", kind.__name__, self._lengths(values), self._column([*chain.from_iterable(values)])]
        fields = _fields_of(kind)
        if fields is None:
            raise EncodeError(
                f"cache(path) cannot store a {kind.__module__}.{kind.__qualname__}. It stores numpy arrays, bytes, "
                "str, numbers and None, in lists, sets, tuples, dicts and dataclasses. Convert the value, call "
                "cache(path) before the step that makes it, or use cache() in memory."
            )
        rows = [[getattr(value, name) for name in fields] for value in values]
        return ["class", kind.__module__, kind.__qualname__, fields, self._transposed(rows)]

    def _transposed(self, rows: Sequence[Sequence[Any]]) -> Descriptor:
        return [self._column(column) for column in zip(*rows, strict=True)]

    def _mixed(self, values: Sequence[Any], labels: Sequence[object]) -> Descriptor:
        groups: dict[object, list[Any]] = {}
        for label, value in zip(labels, values, strict=True):
            groups.setdefault(label, []).append(value)
        numbers = {label: number for number, label in enumerate(groups)}
        order = self._array(np.array([numbers[label] for label in labels], "<i4"))
        return ["mixed", order, [[len(group), self._column(group)] for group in groups.values()]]

    def _arrays(self, arrays: Sequence[Array]) -> Descriptor:
        layouts = [(array.dtype, array.ndim) for array in arrays]
        if len(set(layouts)) > 1:
            return self._mixed(arrays, layouts)
        dtype, shapes = arrays[0].dtype, [array.shape for array in arrays]
        shapes = shapes[:1] if len(set(shapes)) == 1 else shapes
        if dtype.kind == "O":
            return ["object arrays", shapes, self._column([leaf for array in arrays for leaf in array.flat])]
        if dtype.hasobject or dtype.isbuiltin == 2 or dtype.kind not in "biufcmMSUV":
            raise EncodeError(f"cache(path) cannot store an array of {dtype}. Convert it, or use cache() in memory.")
        return ["arrays", dtype_to_descr(dtype), shapes, self._put(list(map(_bytes_of, arrays)))]


class _ElementReader:
    """Validates every descriptor: what it builds lies within `data`, and is bounded by the size of `data`."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._bytes_left = len(data)
        self._values_left = VALUES_PER_BYTE * len(data) + MAX_UNBACKED_VALUES

    def items(self, descriptor: Descriptor) -> Items:
        match descriptor:
            case ["batches", inner, splits]:
                items, splits = self.items(inner), self._vector(splits, "i")
                _require(splits[0] == 0 and splits[-1] == len(items) and (splits[1:] > splits[:-1]).all())
                return Batches(items, splits)
            case ["columns", count, plain, arrays]:
                self._count(count)
                (arrays,) = self._column(arrays, 1)
                _require(all(type(leaf) is np.ndarray and len(leaf) == count for leaf in nested.leaves(arrays)))
                return Columns(arrays, count, plain=plain)
            case ["objects", count, nbytes, values]:
                _require(_is_size(nbytes))
                return Objects(self._column(values, count), nbytes)
            case ["records" | "lines" as form, names, columns, start]:
                kept = self._array(*columns)
                _require(kept.dtype == np.int64 and kept.shape[1:] == (len(_KEPT_COLUMNS),))
                _require(all(name is None or type(name) is str for name in names))
                data = self._text(start, kept[:, 0])
                table = np.zeros((len(kept), records.TABLE_WIDTH), np.int64)
                table[:, _KEPT_COLUMNS] = kept
                table[:, records.START] = np.cumsum(kept[:, 0]) - kept[:, 0]
                origins = [records.UNKNOWN if name is None else records.origin_id(name) for name in names]
                table[:, records.ORIGIN] = np.array(origins)[kept[:, 1]]
                if form == "lines":
                    _check_lines(data, table[:, records.START])
                return (Lines if form == "lines" else Records)((data,), table)
        raise ValueError("unknown form of elements")

    def _array(self, descr: Any, shape: Sequence[int], start: int) -> Array:
        dtype = _named_dtype(descr) if isinstance(descr, str) else _plain(descr_to_dtype(_as_descr(descr)))
        # Given an offset, numpy does not check that it lies within the buffer.
        return np.ndarray(shape, dtype, self._bytes(start, _size_of(shape) * dtype.itemsize))

    def _vector(self, descriptor: Descriptor, kinds: str) -> Array:
        array = self._array(*descriptor)
        _require(array.ndim == 1 and array.dtype.kind in kinds)
        return array

    def _bytes(self, start: int, size: int) -> memoryview:
        self._bytes_left -= size
        _require(_is_size(start) and start + size <= len(self._data) and self._bytes_left >= 0)
        return self._data[start : start + size]

    def _text(self, start: int, lengths: Array) -> memoryview:
        _require(lengths.min(initial=0) >= 0 and lengths.max(initial=0) <= len(self._data))
        return self._bytes(start, int(lengths.sum()))

    def _spans(self, lengths: Array) -> list[tuple[int, int]]:
        _require(lengths.min(initial=0) >= 0)
        return list(pairwise(accumulate(lengths.tolist(), initial=0)))

    def _count(self, count: int) -> None:
        _require(_is_size(count))
        self._values_left -= count
        if self._values_left < 0:
            raise ValueError(f"more than {MAX_UNBACKED_VALUES} of its values take no bytes")

    def _column(self, descriptor: Descriptor, count: int) -> list[Any]:
        if count == 1 and descriptor[0] == "arrays" and len(descriptor[2]) == 1:  # Each field of a chunk of batches.
            _, descr, shapes, start = descriptor
            return self._arrays(descr, shapes, start, 1)
        self._count(count)
        values = self._values(descriptor, count)
        _require(len(values) == count)
        return values

    def _values(self, descriptor: Descriptor, count: int) -> list[Any]:
        match descriptor:
            case ["arrays", descr, shapes, start]:
                return self._arrays(descr, shapes, start, count)
            case ["none"]:
                return [None] * count
            case ["numbers", array]:
                return list(self._vector(array, "bifc").tolist())
            case ["long", digits]:
                return [int(text, 16) for text in digits]
            case ["decimals", digits]:
                return [Decimal(str(text)) for text in digits]
            case ["scalars", array]:
                (array,) = self._column(array, 1)
                _require(array.shape == (count,))
                return list(array)
            case ["text", kind, lengths, start]:
                lengths = self._vector(lengths, "i")
                data, spans = self._text(start, lengths), self._spans(lengths)
                if kind in ("str", "str_"):
                    texts = [str(data[low:high], "utf-8", "surrogatepass") for low, high in spans]
                    return texts if kind == "str" else list(map(np.str_, texts))
                parts = [data[low:high].tobytes() for low, high in spans]
                return parts if kind == "bytes" else list(map(bytearray if kind == "bytearray" else np.bytes_, parts))
            case ["object arrays", shapes, inner]:
                shapes = shapes * (count // len(shapes))
                edges = list(accumulate(map(_size_of, shapes), initial=0))
                leaves = self._column(inner, edges[-1])
                return [
                    np.fromiter(leaves[low:high], object, high - low).reshape(shape)
                    for shape, (low, high) in zip(shapes, pairwise(edges), strict=True)
                ]
            case ["mixed", order, groups]:
                sources = [iter(self._column(inner, size)) for size, inner in groups]
                return [next(sources[number]) for number in self._vector(order, "i").tolist()]
        return self._containers(descriptor, count)

    def _containers(self, descriptor: Descriptor, count: int) -> list[Any]:
        match descriptor:
            case ["fields", kind, keys, columns]:
                return list(map(_MAPPINGS[kind], map(zip, repeat(keys), self._rows(columns, count))))
            case ["tuples", columns]:
                return self._rows(columns, count)
            case ["sequences", kind, lengths, inner]:
                spans = self._spans(self._vector(lengths, "i"))
                flat = self._column(inner, spans[-1][1])
                return [_SEQUENCES[kind](flat[low:high]) for low, high in spans]
            case ["mappings", kind, lengths, keys, values]:
                spans = self._spans(self._vector(lengths, "i"))
                pairs = list(zip(self._column(keys, spans[-1][1]), self._column(values, spans[-1][1]), strict=True))
                return [_MAPPINGS[kind](pairs[low:high]) for low, high in spans]
            case ["class", module, name, fields, columns]:
                kind = _find_class(module, name, fields)
                is_tuple = issubclass(kind, tuple)
                make = partial(tuple.__new__, kind) if is_tuple else partial(nested.instance, kind, fields)
                return list(map(make, self._rows(columns, count)))
        raise ValueError("unknown kind of column")

    def _rows(self, columns: Descriptor, count: int) -> list[Any]:
        return list(zip(*(self._column(column, count) for column in columns), strict=True)) or [()] * count

    def _arrays(self, descr: Any, shapes: list[list[int]], start: int, count: int) -> list[Array]:
        if len(shapes) == 1:
            stack = self._array(descr, (count, *shapes[0]), start)
            return pooled.rows(stack) if shapes[0] else [stack[index, ...].copy() for index in range(count)]
        edges = list(accumulate(map(_size_of, shapes), initial=0))
        parts = pooled.split(self._array(descr, edges[-1:], start), edges)
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _check_acyclic(value: Any) -> None:
    """Raise `RecursionError` if `value` holds itself. Its columns could multiply at each level until memory ran out."""
    if isinstance(value, np.ndarray):
        value = list(value.flat) if value.dtype == object else None
    is_sequence = isinstance(value, (list, tuple, set, frozenset))
    for part in value if is_sequence else (nested.children(value) or {}).values():
        _check_acyclic(part)


def _require(is_valid: object) -> None:
    if not is_valid:
        raise ValueError("its descriptor does not match its bytes")


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value <= sys.maxsize


def _size_of(shape: Sequence[int]) -> int:
    _require(len(shape) <= 64 and all(map(_is_size, shape)))
    return prod(shape)


def _check_lines(text: memoryview, starts: Array) -> None:
    """Raise unless each line is UTF-8: the whole text must be, and no line may start inside a character."""
    str(text, "utf-8")
    _require((np.frombuffer(text, np.uint8)[starts[starts < len(text)]] >> 6 != 0b10).all())


def _bytes_of(array: Array) -> bytes | memoryview:
    return array.tobytes() if array.nbytes < 1024 else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise ValueError("an array of addresses")
    _require(not dtype.shape)
    return dtype


@lru_cache(64)
def _named_dtype(name: str) -> np.dtype[Any]:
    return _plain(np.dtype(name))


def _as_descr(descr: Any) -> Any:
    """A structured dtype's description, with the tuples that JSON made into lists."""
    if isinstance(descr, str):
        return descr
    return [(name if isinstance(name, str) else tuple(name), _as_descr(kind), *shape) for name, kind, *shape in descr]


def _fields_of(kind: Any) -> list[str] | None:
    if issubclass(kind, tuple):
        return list(kind._fields) if hasattr(kind, "_fields") else None
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None


def _find_class(module: str, name: str, fields: list[str]) -> type:
    """A namedtuple or dataclass that the program has already defined."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and _fields_of(found) == fields:
        return found
    # A class defined in a function can only be found through `__subclasses__`. The newest of a name is tried first.
    kinds: list[type] = [object]
    for kind in kinds:
        if kind.__qualname__ == name and kind.__module__ == module and _fields_of(kind) == fields:
            return kind
        kinds += reversed(type.__subclasses__(kind))
    raise LookupError(f"the class {module}.{name} is not defined")
