"""Nested values: tuples, namedtuples, dicts and dataclasses. Anything else is a leaf, lists too, as in tf.data."""

import copy
import dataclasses
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from aiorecords.values.composite import Ragged, Sparse

_IMMUTABLE = frozenset({int, float, bool, bytes, str, type(None)})
_SCALARS = _IMMUTABLE | {np.dtype(code).type for code in "?bBhHiIlLefd"}
_COMMON_LEAVES = _SCALARS | {np.ndarray, list, Sparse, Ragged}
_UNKNOWN_BYTES = 64 << 10
"""The size assumed for a value that cannot be measured."""


def children(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a container by key, position or field name. None for a leaf."""
    kind = type(value)
    if kind in _COMMON_LEAVES:
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def builder(like: Any) -> Callable[[Sequence[Any]], Any]:
    """A function that makes a container such as `like` from new parts, given in the order of `children`."""
    kind = type(like)
    if isinstance(like, tuple):
        make: Callable[[Sequence[Any]], Any] = getattr(kind, "_make", tuple)
        return make
    keys = list(children(like) or ())
    if isinstance(like, Mapping):
        mapping = OrderedDict if kind is OrderedDict else dict
        return lambda parts: mapping(zip(keys, parts, strict=True))
    return partial(instance, kind, keys)


def instance(kind: type, fields: Sequence[str], parts: Sequence[Any]) -> Any:
    """A dataclass made without `__init__`, whose checks were written for one new element and not for a batch."""
    result: object = object.__new__(kind)
    for field, part in zip(fields, parts, strict=True):
        object.__setattr__(result, field, part)
    return result


def map_leaves(fn: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: fn(part) if type(part) in _COMMON_LEAVES else map_leaves(fn, part) for key, part in value.items()}
    parts = children(value)
    if parts is None:
        return fn(value)
    return builder(value)([map_leaves(fn, part) for part in parts.values()])


def named_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with the path to it, such as `['image'][0]`."""
    parts = children(value)
    if parts is None:
        yield path, value
    else:
        for key, part in parts.items():
            yield from named_leaves(part, f"{path}[{key!r}]")


def leaves(value: Any) -> list[Any]:
    parts = children(value)
    if parts is None:
        return [value]
    return [leaf for part in parts.values() for leaf in ((part,) if type(part) is np.ndarray else leaves(part))]


def transpose(value: Any, split: Callable[[Any], Sequence[Any]], count: int) -> Sequence[Any]:
    """`count` values shaped like `value`, where the i-th holds `split(leaf)[i]` in place of each leaf."""
    parts = children(value)
    if parts is None:
        return split(value)
    columns = [split(part) if type(part) is np.ndarray else transpose(part, split, count) for part in parts.values()]
    return list(map(builder(value), zip(*columns, strict=True) if columns else [()] * count))


def deep_copy(value: Any) -> Any:
    """`value` with its containers, lists and arrays copied, so that changing one copy leaves the other alone."""
    if type(value) in _IMMUTABLE:
        return value
    try:
        return _copy(value)
    except RecursionError:  # A reference cycle, such as a node that refers to its parent.
        return copy.deepcopy(value)


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, np.ndarray):
        return copy_entries(value.copy(), _copy)
    if kind in (list, tuple):
        return kind(value if _SCALARS.issuperset(map(type, value)) else map(_copy, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_copy, value))
    # A shallow copy first, so that a subclass keeps its type and a dataclass its other attributes.
    if isinstance(value, dict):
        clone = copy.copy(value)
        for key, part in value.items():
            clone[key] = _copy(part)
        return clone
    if dataclasses.is_dataclass(kind):
        clone = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(clone, field.name, _copy(getattr(value, field.name)))
        return clone
    return copy.copy(value) if isinstance(value, bytearray | set) else value


def copy_entries(array: Any, copier: Callable[[Any], Any] = deep_copy) -> Any:
    """Replace each entry of an object array with its own copy, in place."""
    if array.dtype == object and not _IMMUTABLE.issuperset(map(type, array.flat)):
        for index in np.ndindex(array.shape):
            array[index] = copier(array[index])
    return array


def field_name(path: str) -> str:
    """How a message refers to the leaf at `path`."""
    return f"field {path}" if path else "the element"


def estimate_bytes(value: Any) -> int:
    """About how many bytes `value` keeps alive. Long lists and object arrays are sampled."""
    try:
        return _estimate(value)
    except Exception:  # It has a cycle, or refuses to tell its size, as a sparse tensor does.
        return _UNKNOWN_BYTES


def estimate_total_bytes(values: Any, estimate_one: Callable[[Any], int] = estimate_bytes) -> int:
    count = len(values)
    sample = values[:: count // 4 + 1] if count > 4 else values
    return sum(map(estimate_one, sample)) * count // len(sample) if count else 0


def _estimate(value: Any) -> int:
    if type(value) in (int, float):
        return 32
    if isinstance(value, np.ndarray):
        return 100 + (estimate_total_bytes(value.reshape(-1), _estimate) if value.dtype.hasobject else value.nbytes)
    if isinstance(value, (bytes, bytearray, str)):
        return 40 + len(value)
    if isinstance(value, (list, Sparse, Ragged)):
        return 60 + estimate_total_bytes(value, _estimate)
    parts = children(value)
    if parts is not None:
        return 60 + sum(map(_estimate, parts.values()))
    return 32 if type(value) in _IMMUTABLE else 32 + _estimate_object(value)


def _estimate_object(value: Any) -> int:
    """The approximate size of an arbitrary object. It looks only one level down, so that it stays cheap."""
    if isinstance(size := getattr(value, "nbytes", None), int):
        return size
    image: Any = getattr(sys.modules.get("PIL.Image"), "Image", ())
    if isinstance(value, image):
        return int(value.width * value.height * (1 if value.mode in ("1", "L", "P") else 4))
    return sum(
        part.nbytes if isinstance(part, np.ndarray) else len(part)
        for part in list(getattr(value, "__dict__", {}).values())
        if isinstance(part, (np.ndarray, bytes, bytearray, str))
    )
