"""The rows of formats that hold values rather than records: their fields, their types, and plain Python forms."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from aiorecords.values.composite import Ragged


class _Blank(str):
    __slots__ = ()


BLANK = _Blank()
"""An empty CSV field: empty text in a column of text, and a missing value in any other."""
PLAIN_TYPES = frozenset([type(None), bool, int, float, str, _Blank])
"""Those that JSON has too."""
SEQUENCES = (list, tuple, np.ndarray)
FLOAT32_MAX = 3.4028235e38


class RoundedFloat(float):
    """A number whose text had digits that no float64 holds."""


class NoisyFloat(float):
    """The same, where the rest is a float32, as in 0.100000000000000001. Such a number needs no --round-floats."""


def parsed_float(number: float, text: str) -> float:
    """`number`, which was read from `text`, marked if it lost digits. Any float64 keeps 15."""
    if len(text) <= 15 or len(digits := _digits(text)) <= 15:
        return number
    if digits in (_digits(repr(number)), _digits(f"{number:.{len(digits) - 1}e}")):
        return number
    is_float32 = abs(number) <= FLOAT32_MAX and number in (float(np.float32(number)), shortest_float32(number))
    return NoisyFloat(number) if is_float32 else RoundedFloat(number)


def _digits(text: str) -> str:
    return re.sub(r"[^0-9]", "", text.lower().partition("e")[0]).strip("0")


def shortest_float32(number: Any) -> float:
    """The float with the fewest digits that is stored as the same float32."""
    return float(str(np.float32(number)))


def plain(value: Any, casts: set[type]) -> Any:
    """`value` in `PLAIN_TYPES`, bytes, lists and dicts. `casts` gains the types that some output cannot keep."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return value
    if isinstance(value, dict):
        return {name: plain(item, casts) for name, item in value.items()}
    if isinstance(value, np.ndarray) and (value.dtype.kind in "biu" or not value.ndim):
        return value.tolist() if value.ndim else plain(value[()], casts)
    if isinstance(value, SEQUENCES):
        return [item if type(item) in PLAIN_TYPES else plain(item, casts) for item in _unragged(value)]
    casts.add(kind)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, np.datetime64 | np.timedelta64):  # `item` would drop nanoseconds, or the unit.
        return str(value)
    if isinstance(value, np.float16 | np.float32):
        return shortest_float32(value)
    return value.item() if isinstance(value, np.generic) else float(value) if isinstance(value, float) else value


def fields(row: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested dicts, with names such as `a.b`. A row that is not a dict is one value with no name."""
    if not isinstance(row, dict):
        yield "", row
        return
    for name, value in row.items():
        if isinstance(value, dict) and value:
            yield from fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _unragged(value)


def _unragged(value: Any) -> Any:
    return list(map(_unragged, value.rows())) if isinstance(value, Ragged) else value


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else (len(value),) if isinstance(value, SEQUENCES) else ()


def type_names(value: Any) -> set[str]:
    """The type of `value`, as the reader gives it. A list has one name for each type in it, such as `list of str`."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return {"list of " * value.ndim + value.dtype.name}
    if isinstance(value, list | np.ndarray):
        items = value if any(isinstance(item, SEQUENCES) for item in value) else {type(x): x for x in value}.values()
        return merged({f"list of {name}" for item in items for name in type_names(item)}) or {"list"}
    return {"null" if value is None else type(value).__name__}


def merged(names: set[str]) -> set[str]:
    """Without the names of empty lists that others describe."""
    return {name for name in names if not any(other.startswith(f"{name} of ") for other in names)}
