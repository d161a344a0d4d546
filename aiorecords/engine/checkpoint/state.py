"""Operators' typed states and positions, and the validation of stored ones.

A checkpoint's checksum catches corruption, but not a state that was made up along with its checksum. A wrong number
could do harm at any later time, so every state is validated when its stage opens.
"""

import contextlib
import math
from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar, Union, get_args, get_origin

from aiorecords.errors import CheckpointError

T = TypeVar("T")

MAX_COUNT = 1 << 62

Count: TypeAlias = Annotated[int, 0, MAX_COUNT]
"""A number of elements or bytes that were really read, with room left to count on in 64 bits."""

UnboundedCount: TypeAlias = Annotated[int, 0, math.inf]
"""A count with no upper bound, since `range` can skip any number of elements at no cost."""

State: TypeAlias = Any
"""An operator's state at the start of a chunk, or None at the start of its output.

It is a NamedTuple that only its operator reads, or the nested lists that JSON made of one. `restore` types either.
"""


class Position(NamedTuple):
    """An operator's state, and how many elements to skip after opening it there. They may span many chunks."""

    state: State = None
    skip: UnboundedCount = 0


START = Position()


class InputState(NamedTuple):
    """The state of an operator that needs only its input's position, and the number of the element there."""

    input: Position = START
    ordinal: Count = 0


_SHAPE_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def restore(kind: type[T], saved: object, operator: str) -> T:
    """`saved` as the state class `kind`, checked against its annotations. None gives the defaults of `kind`."""
    try:
        state: T = kind() if saved is None else _convert(kind, saved)
    except (TypeError, ValueError):
        raise invalid_state(operator) from None
    return state


def _convert(kind: Any, value: Any) -> Any:
    origin, arguments, is_sequence = get_origin(kind), get_args(kind), isinstance(value, list | tuple)
    if kind is Any or type(value) is kind or (origin is Literal and value in arguments):
        return value
    if origin in (Union, UnionType):
        with contextlib.suppress(TypeError):
            return _convert(arguments[0], value)
        return _convert(arguments[1], value)
    if origin is Annotated and type(value) is int and arguments[1] <= value < arguments[2]:
        return value
    if origin in (list, Sequence) and is_sequence:
        return [_convert(arguments[0], item) for item in value]
    if origin is tuple and is_sequence:
        return tuple(_convert(*field) for field in zip(arguments, value, strict=True))
    if hasattr(kind, "_fields") and is_sequence:
        return kind(*(_convert(*field) for field in zip(kind.__annotations__.values(), value, strict=True)))
    raise TypeError


def require(condition: bool, operator: str) -> None:
    """Check a relation between the fields of a state, which annotations cannot express."""
    if not condition:
        raise invalid_state(operator)


def invalid_state(operator: str) -> CheckpointError:
    return CheckpointError(
        f"The state holds a position that {operator} cannot start from. Store it whole, as state_dict() returned it, "
        "or start a new epoch with iterator(epoch=...)."
    )


def input_ended() -> CheckpointError:
    return CheckpointError("The input ends before the position of the checkpoint, so it is not the same data.")


def as_checkpoint_error(error: Exception, operator: str) -> Exception:
    """Turn a TypeError or the like, from the untyped parts of a stored state, into a `CheckpointError`."""
    # An error from a user's function has a note that names its operator, and stays as it is.
    if not isinstance(error, _SHAPE_ERRORS) or type(error).__module__ != "builtins" or hasattr(error, "__notes__"):
        return error
    replacement = invalid_state(operator)
    replacement.__cause__ = error
    return replacement
