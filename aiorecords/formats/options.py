"""Checking the options of a format."""

import operator
import sys

from aiorecords.errors import ArgumentError, ArgumentTypeError


def check_count(options: object, name: str, *, least: int) -> None:
    """Check that the option `name` is a whole number, and make it a plain int so that it is always described alike."""
    value = getattr(options, name)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= value <= sys.maxsize:
        raise ArgumentError(f"{name} must be at least {least} and fit in 63 bits, not {value}.")
    object.__setattr__(options, name, operator.index(value))
