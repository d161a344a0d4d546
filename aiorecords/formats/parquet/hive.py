"""Hive's partitioning: a folder named `key=value` gives its files a column."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def folder_of(name: str) -> str:
    """A URL's query may hold slashes and equals signs of its own."""
    return (name.partition("?")[0] if name.startswith(("http://", "https://")) else name).rpartition("/")[0]


def partition_values(folder: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in folder.split("/"))
    return {unquote(key): None if value == NULL else unquote(value) for key, equals, value in pairs if key and equals}


def partition_types(names: Iterable[str]) -> dict[str, type]:
    """Each key that any of the files has: `int` if all its values are integers, as in pyarrow, and otherwise `str`."""
    types: dict[str, type] = {}
    for folder in dict.fromkeys(map(folder_of, names)):
        for key, value in partition_values(folder).items():
            is_integer = value is None or _INTEGER.fullmatch(value)
            types[key] = types.get(key, int) if is_integer else str
    return types
