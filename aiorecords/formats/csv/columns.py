"""The `columns` argument: which fields are wanted, as what types, and with what defaults."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aiorecords.errors import ArgumentError, ArgumentTypeError

ColumnsArgument: TypeAlias = Mapping[Any, Any] | Sequence[Any] | None

MAX_POSITION = 1 << 24
"""The parser has an entry for every field up to the last one that is selected."""

TEXT_TYPES = ("str", "bytes")
NUMERIC_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64", "bool")
_TYPES = NUMERIC_TYPES + TEXT_TYPES
_TYPE_ALIASES = {"int": "int64", "float": "float64", "double": "float64", "string": "str"}
_TYPE_NAMES = {name: name for name in _TYPES} | _TYPE_ALIASES
# Other libraries' names of types. Taken as default values, they would quietly make a column text.
_UNSUPPORTED_TYPE = re.compile(
    r"(u?int|float|bfloat|complex)\d*|(datetime|timedelta)(64.*)?|integer|bool(ean)?|category|object|[<>]?[iuf][248]",
    re.IGNORECASE,
)
_NUMPY_TEXT_TYPES = {"U": "str", "S": "bytes", "O": "bytes"}


class CsvColumn(NamedTuple):
    name: str | None
    type: str | None
    """None until it is inferred."""
    default: Any = None
    """None if a value is required."""
    is_inferred: bool = False


class CsvSchema(NamedTuple):
    columns: tuple[CsvColumn, ...]
    takes_rest: bool = False
    """Whether a file's other columns are wanted too."""
    positions: tuple[int, ...] | None = None
    """The fields that the columns come from, where the user chose them by number."""
    has_all: bool = False
    """Whether `takes_rest` has been resolved, by adding the first file's other columns."""

    @property
    def is_named(self) -> bool:
        return not self.columns or self.columns[0].name is not None

    @property
    def needs_inference(self) -> bool:
        return self.takes_rest or any(column.type is None for column in self.columns)

    @property
    def has_python_types(self) -> bool:
        """Whether Python's own scalars can hold a row: batching them must give the same types again."""
        return all(column.type in ("int64", "float64", "bool", *TEXT_TYPES) for column in self.columns)

    def element(self, values: Sequence[Any]) -> Any:
        """A row or a batch, from a value for each column."""
        return dict(zip((column.name for column in self.columns), values, strict=True)) if self.is_named else (*values,)

    def describe(self) -> str:
        columns = [(column.name, column.type, column.default) for column in self.columns]
        return f"{columns!r}, rest={self.takes_rest}, select_cols={self.positions!r}"


def schema_of(columns: ColumnsArgument, select_cols: Sequence[int] | None = None) -> CsvSchema:
    if columns is None:
        schema = CsvSchema((), takes_rest=True)
    elif isinstance(columns, str | bytes) or not isinstance(columns, Mapping | Sequence):
        raise ArgumentTypeError(f"columns must be a dict by name or a list by position, not {columns!r}.")
    elif not columns:
        raise ArgumentError("columns is empty. Leave it out to have the columns inferred.")
    elif isinstance(columns, Mapping):
        schema = _named_schema(columns)
    else:
        _reject_names(columns)
        schema = CsvSchema(tuple(_column(None, spec, f"columns[{index}]") for index, spec in enumerate(columns)))
    return schema if select_cols is None else schema._replace(positions=_positions(select_cols, schema))


def _named_schema(columns: Mapping[Any, Any]) -> CsvSchema:
    named = []
    for name, spec in columns.items():
        if isinstance(name, str):
            named.append(_column(name, spec, f"columns[{name!r}]"))
        elif name is not ... or spec is not None:
            raise ArgumentTypeError(
                f"The keys of columns must be names, not {name!r}. To choose by number, pass select_cols."
            )
    return CsvSchema(tuple(named), takes_rest=... in columns)


def _reject_names(specs: Sequence[Any]) -> None:
    words = {spec for spec in specs if isinstance(spec, str) and spec and spec not in _TYPE_NAMES}
    if len(words) == len(specs):
        raise ArgumentError(
            f"columns={specs!r} could be names or default values. For names, pass dict.fromkeys(names). "
            f"For defaults, put each in a list, as in [[{specs[0]!r}]]."
        )


def _positions(select_cols: Sequence[int], schema: CsvSchema) -> tuple[int, ...]:
    positions = np.asarray(select_cols)
    if positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise ArgumentTypeError(f"select_cols must be a list of field numbers, not {select_cols!r}.")
    if schema.takes_rest or len(positions) != len(schema.columns):
        raise ArgumentError("select_cols needs columns, with one entry for each selected field.")
    if positions.min() < 0 or len(set(positions.tolist())) != len(positions):
        raise ArgumentError(f"select_cols must be distinct and count from 0, not {select_cols!r}.")
    if positions.max() >= MAX_POSITION:
        raise ArgumentError(f"select_cols must be below {MAX_POSITION:,}, not {positions.max():,}.")
    return tuple(positions.tolist())


def _column(name: str | None, spec: Any, label: str) -> CsvColumn:
    if spec is None:
        return CsvColumn(name, None)
    if isinstance(spec, str) and spec in _TYPE_NAMES:
        return CsvColumn(name, _TYPE_NAMES[spec])
    if isinstance(spec, str) and _UNSUPPORTED_TYPE.fullmatch(spec):
        raise ArgumentError(
            f"{label} is {spec!r}, which is not a column type. Use one of {', '.join(_TYPES)}. "
            f"If it is the default value of a text column, write [{spec!r}]."
        )
    if hasattr(spec, "as_numpy_dtype"):  # A TensorFlow type.
        spec = np.dtype(spec.as_numpy_dtype)
    is_type = isinstance(spec, type | np.dtype)
    try:
        array = np.empty(0, spec) if is_type else np.asarray(spec)
    except (TypeError, ValueError):
        array = np.empty(2)
    kind = _NUMPY_TEXT_TYPES.get(array.dtype.kind, array.dtype.name)
    default = np.asarray(spec, object if kind in TEXT_TYPES else None).item() if array.size == 1 else None
    if array.dtype == object and not hasattr(spec, "shape") and not isinstance(spec, np.dtype):
        kind = "object"
    elif isinstance(default, str):
        kind = "str"
    if kind not in _TYPES or array.size > 1 or (kind == "bytes" and not isinstance(default, bytes | None)):
        raise ArgumentTypeError(
            f"{label} must be a type (int, float, bool, str, bytes, or one of numpy's integers, float32 or float64), "
            f"one default value of such a type, or None to have it inferred, not {spec!r}."
        )
    return CsvColumn(name, kind, default)
