"""Typed access to protobuf's JSON: keys in either case, integers as strings, and defaults left out."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from aiorecords.errors import ParseError

T = TypeVar("T")

Message = dict[str, Any]

_JSON_TYPES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class InvalidTfds(Exception):
    """A problem that does not know its file yet."""


@contextmanager
def located(url: str) -> Iterator[None]:
    try:
        yield
    except InvalidTfds as problem:
        raise ParseError(f"{url}: {problem}", url=url) from None


def parse_message(text: bytes | str) -> Message:
    try:
        return typed("it", json.loads(text), dict)
    except RecursionError:
        raise InvalidTfds("it is nested too deeply.") from None
    except ValueError as error:
        raise InvalidTfds(f"it is not valid JSON ({error}). Copy the file again.") from None


def value_at(message: Message, key: str) -> Any:
    """`key` is in camel case."""
    return message.get(key, message.get(re.sub("[A-Z]", r"_\g<0>", key).lower()))


def field_at(message: Message, key: str, default: T) -> T:
    """The value at `key`, which must have the type of `default`."""
    value = value_at(message, key)
    return default if value is None else typed(key, value, type(default))


def typed(what: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise InvalidTfds(f"{what} must be {_JSON_TYPES[kind]}, not {shown(value)}.")
    return value


def integer(what: str, value: Any, low: int, high: int) -> int:
    number = int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value) else value
    if type(number) is not int or not low <= number <= high:
        raise InvalidTfds(f"{what} must be an integer from {low} to {high}, not {shown(value)}.")
    return number


def shown(value: object) -> str:
    """A value from a file, made fit for a message."""
    text = _JSON_TYPES[type(value)] if type(value) in (dict, list) else repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
