"""Feature specs: what to take from an Example, and in which form. The names and arguments are `tf.io`'s.

A spec is checked when it is built, and normalises its arguments, so its repr can be pasted into a
program and can stand for it in a checkpoint.
"""

import dataclasses
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias, get_args

import numpy as np

from aiorecords.arguments import check_flag
from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.values.composite import Array

MAX_VALUES = 2**31 - 1
"""No Example is longer than this many bytes, so no feature has more values."""

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "bytes": np.dtype(object),
    "float32": np.dtype(np.float32),
    "int64": np.dtype(np.int64),
}
_TYPE_ALIASES = {"int": "int64", "float": "float32", "string": "bytes", "object": "bytes"}


@dataclass(frozen=True, eq=False, repr=False)
class _Spec:
    _namespace: ClassVar[str] = "ar"

    @cached_property
    def _text(self) -> str:
        arguments = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.default is dataclasses.MISSING:
                arguments.append(repr(value))
            elif value != field.default:
                arguments.append(f"{field.name}={value!r}")
        return f"{self._namespace}.{type(self).__name__}({', '.join(arguments)})"

    def _set(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return self._text

    # By text, so that a default of NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Spec) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


@dataclass(frozen=True, eq=False, repr=False)
class FixedLenFeature(_Spec):
    """Exactly as many values as fill `shape`. A record without the feature gets `default_value`, or is an error.

    `dtype` is "int64", "float32" or "bytes", or the numpy or Python type. Nothing is cast. A default needs as many
    values as `shape`: it is not broadcast.

    >>> records = [ar.encode_example({"point": [1, 2]}), ar.encode_example({})]
    >>> spec = ar.FixedLenFeature((2,), "int64", default_value=[0, 0])
    >>> ar.parse_example(records, {"point": spec})["point"].tolist()
    [[1, 2], [0, 0]]
    """

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None

    def __post_init__(self) -> None:
        self._set(shape=_shape(self.shape), dtype=_stored_type(self.dtype))
        self._set(default_value=_default(self.default_value, self.shape, self.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class FixedLenSequenceFeature(_Spec):
    """Any number of steps of `shape`. A batch is padded to its longest row with the scalar `default_value`, or zero.

    A record without the feature has no steps if `allow_missing`, and is an error otherwise.

    >>> records = [ar.encode_example({"tokens": [5, 6]}), ar.encode_example({"tokens": [7]})]
    >>> spec = ar.FixedLenSequenceFeature((), "int64", default_value=-1)
    >>> ar.parse_example(records, {"tokens": spec})["tokens"].tolist()
    [[5, 6], [7, -1]]
    """

    shape: Sequence[int]
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None

    def __post_init__(self) -> None:
        self._set(shape=_shape(self.shape), dtype=_stored_type(self.dtype))
        self._set(allow_missing=check_flag("allow_missing", self.allow_missing))
        self._set(default_value=_default(self.default_value, (), self.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class VarLenFeature(_Spec):
    """Any number of values, as a `Sparse`. A record without the feature has none.

    >>> records = [ar.encode_example({"tokens": [5, 6]}), ar.encode_example({"tokens": [7]})]
    >>> tokens = ar.parse_example(records, {"tokens": ar.VarLenFeature("int64")})["tokens"]
    >>> tokens.indices.tolist(), tokens.values.tolist()
    ([[0, 0], [0, 1], [1, 0]], [5, 6, 7])
    """

    dtype: Any

    def __post_init__(self) -> None:
        self._set(dtype=_stored_type(self.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class RawFeature(_Spec):
    """One bytes value that holds an array of `shape` and `dtype`, as `array.tobytes()` gives it.

    It saves the bytes object and the copy that `FixedLenFeature` and `decode_raw` would make.

    >>> record = ar.encode_example({"image": np.arange(4, dtype="uint8").tobytes()})
    >>> ar.parse_example(record, {"image": ar.RawFeature((2, 2), "uint8")})["image"].tolist()
    [[0, 1], [2, 3]]
    """

    shape: Sequence[int]
    dtype: Any

    def __post_init__(self) -> None:
        dtype = number_type(self.dtype)
        self._set(shape=_shape(self.shape, dtype.itemsize), dtype=dtype.name if dtype.isnative else dtype.str)


@dataclass(frozen=True, eq=False, repr=False)
class SparseFeature(_Spec):
    """A `Sparse` of shape `size`, with its indices under `index_key` and its values under `value_key`.

    For several dimensions, `index_key` and `size` are lists. Entries are sorted by index unless `already_sorted`.

    >>> record = ar.encode_example({"ids": [3, 0], "counts": [9, 8]})
    >>> spec = ar.SparseFeature("ids", "counts", "int64", size=5)
    >>> ar.parse_example(record, {"bag": spec})["bag"].to_dense(0)
    array([8, 0, 0, 9, 0])
    """

    index_key: str | Sequence[str]
    value_key: str
    dtype: Any
    size: int | Sequence[int]
    already_sorted: bool = False

    def __post_init__(self) -> None:
        keys = self.index_key if isinstance(self.index_key, list | tuple) else [self.index_key]
        index_key, size = tuple(_key("index_key", key) for key in keys), _dimensions("size", self.size)
        if len(size) != len(index_key) or not size:
            raise ArgumentError(f"size needs one number for each index key, but got {size} for {index_key}.")
        self._set(index_key=index_key, value_key=_key("value_key", self.value_key), size=size)
        self._set(dtype=_stored_type(self.dtype), already_sorted=check_flag("already_sorted", self.already_sorted))


class _PartitionSpec(_Spec):
    _namespace = "ar.RaggedFeature"


@dataclass(frozen=True, eq=False, repr=False)
class KeyedPartition(_PartitionSpec):
    key: str

    def __post_init__(self) -> None:
        _key("key", self.key)


class RowSplits(KeyedPartition):
    """The feature `key` holds where each row starts, and then where the last one ends."""


class RowLengths(KeyedPartition):
    """The feature `key` holds the length of each row."""


class RowStarts(KeyedPartition):
    """The feature `key` holds where each row starts."""


class RowLimits(KeyedPartition):
    """The feature `key` holds where each row ends."""


class ValueRowIds(KeyedPartition):
    """The feature `key` holds the row of each value."""


@dataclass(frozen=True, eq=False, repr=False)
class UniformRowLength(_PartitionSpec):
    """Every row has `length` values."""

    length: int

    def __post_init__(self) -> None:
        self._set(length=_shape([self.length])[0])


RowPartition: TypeAlias = RowSplits | RowLengths | RowStarts | RowLimits | ValueRowIds | UniformRowLength


@dataclass(frozen=True, eq=False, repr=False)
class RaggedFeature(_Spec):
    """Any number of values: a plain array for one record, and a `Ragged` for a batch.

    The values lie under `value_key`, by default the feature's own name. Each of the `partitions`, outermost first,
    adds a dimension. They are always checked, whatever `validate` says. `row_splits_dtype` is "int32" or "int64".

    >>> record = ar.encode_example({"tokens": [5, 6, 7], "lengths": [2, 1]})
    >>> spec = ar.RaggedFeature("int64", "tokens", [ar.RaggedFeature.RowLengths("lengths")])
    >>> ar.parse_example(record, {"sentences": spec})["sentences"].to_list()
    [[5, 6], [7]]
    """

    dtype: Any
    value_key: str | None = None
    partitions: Sequence[RowPartition] = ()
    row_splits_dtype: Any = "int32"
    validate: bool = False

    RowSplits: ClassVar = RowSplits
    RowLengths: ClassVar = RowLengths
    RowStarts: ClassVar = RowStarts
    RowLimits: ClassVar = RowLimits
    ValueRowIds: ClassVar = ValueRowIds
    UniformRowLength: ClassVar = UniformRowLength

    def __post_init__(self) -> None:
        if self.value_key is not None:
            _key("value_key", self.value_key)
        if not isinstance(self.partitions, list | tuple):
            raise ArgumentTypeError(f"partitions must be a list, but got {self.partitions!r}.")
        splits_type = _type_name(self.row_splits_dtype)
        if splits_type not in ("int32", "int64"):
            raise ArgumentError(f"row_splits_dtype must be 'int32' or 'int64', but got {self.row_splits_dtype!r}.")
        self._set(partitions=tuple(_coerce("A partition", part, RowPartition) for part in self.partitions))
        self._set(dtype=_stored_type(self.dtype), row_splits_dtype=splits_type)
        self._set(validate=check_flag("validate", self.validate))


FeatureSpec: TypeAlias = (
    FixedLenFeature | FixedLenSequenceFeature | VarLenFeature | RaggedFeature | RawFeature | SparseFeature
)
ListSpec: TypeAlias = FixedLenSequenceFeature | VarLenFeature | RaggedFeature
Features: TypeAlias = Mapping[str, FeatureSpec]


def checked_features(argument: str, features: object, kinds: Any = FeatureSpec) -> dict[str, FeatureSpec]:
    """A copy of a user's dict of specs, each of which must be one of the union `kinds`."""
    if not isinstance(features, Mapping):
        raise ArgumentTypeError(f"{argument} must be a dict from names to specs, but got {type(features).__name__}.")
    for name in features:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"The names in {argument} must be str, but got {name!r}.")
    return {name: _coerce(f"{argument}[{name!r}]", spec, kinds) for name, spec in features.items()}


def number_type(dtype: object) -> np.dtype[Any]:
    """`dtype` as a numpy type whose values can be read from raw bytes."""
    found = _numpy_type(dtype)
    if found is None or found.kind not in "biufc":
        raise ArgumentError(f"dtype must be a type of number, such as 'uint8' or 'float32', but got {dtype!r}.")
    return found


def _coerce(what: str, spec: Any, kinds: Any) -> Any:
    """`spec`, or our equivalent if it is the `tf.io` named tuple of the same name."""
    if isinstance(spec, kinds):
        return spec
    by_name = {kind.__name__: kind for kind in get_args(kinds)}
    if isinstance(spec, tuple) and type(spec).__name__ in by_name:
        return by_name[type(spec).__name__](*spec)
    raise ArgumentTypeError(f"{what} must be one of {', '.join(by_name)}, but got {spec!r}.")


def _numpy_type(dtype: Any) -> np.dtype[Any] | None:
    try:
        return None if dtype is None else np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    except (TypeError, ValueError):
        return None


def _type_name(dtype: object) -> str | None:
    if dtype is float:
        return "float32"
    if isinstance(dtype, str) and dtype in _TYPE_ALIASES:
        return _TYPE_ALIASES[dtype]
    found = _numpy_type(dtype)
    return None if found is None else _TYPE_ALIASES.get(found.name, found.name)


def _stored_type(dtype: object) -> str:
    name = _type_name(dtype)
    if name not in NUMPY_TYPES:
        raise ArgumentError(
            f"dtype must be 'int64', 'float32' or 'bytes', the types that an Example stores, but got {dtype!r}. "
            "Convert after parsing, or use RawFeature for an array stored as bytes."
        )
    return name


def _dimensions(argument: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        sizes = (0,)
    if not all(0 < size < 2**63 for size in sizes):
        raise ArgumentError(
            f"{argument} must hold only positive integers, but got {shape!r}. "
            "For a length that varies, use FixedLenSequenceFeature, RaggedFeature or VarLenFeature."
        )
    return sizes


def _shape(shape: object, item_bytes: int = 1) -> tuple[int, ...]:
    sizes = _dimensions("shape", shape)
    if math.prod(sizes) * item_bytes > MAX_VALUES:
        raise ArgumentError(f"shape {sizes} is more than an Example can hold, which is 2 GiB.")
    return sizes


def _key(argument: str, key: object) -> str:
    if not isinstance(key, str) or not key:
        raise ArgumentError(f"{argument} must be the name of a feature, but got {key!r}.")
    return key


def _default(value: Any, shape: Sequence[int], dtype: str) -> Any:
    """`value` as a Python scalar, or as nested lists of `shape`."""
    if value is None:
        return None
    items: Array = np.array(np.asarray(value) if hasattr(value, "__array__") else value, object).reshape(-1)
    if dtype == "bytes":
        items[:] = [item.encode() if isinstance(item, str) else item for item in items]
    allowed = {"bytes": bytes, "int64": int | np.integer, "float32": int | float | np.integer | np.floating}[dtype]
    if not all(isinstance(item, allowed) for item in items):
        raise ArgumentTypeError(f"default_value must hold {dtype} values, but got {value!r}.")
    if len(items) != math.prod(shape):
        raise ArgumentError(
            f"default_value must have as many values as the shape {tuple(shape)}, {math.prod(shape)}, "
            f"but has {len(items)}."
        )
    plain = {"bytes": bytes, "int64": int, "float32": float}[dtype]
    try:
        items[:] = [plain(item) for item in items]
        with np.errstate(over="raise"):
            items.astype(NUMPY_TYPES[dtype])
    except (OverflowError, FloatingPointError):
        raise ArgumentError(f"default_value {value!r} does not fit in {dtype}.") from None
    return items.reshape(shape).tolist()
