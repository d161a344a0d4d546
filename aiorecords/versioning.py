"""The versions of our operators, formats and decoders, which keep a cache from serving results that were corrected.

Each has the name that users call it by, and a version that starts at 1. A fix that changes its results bumps the
version. Only bumped versions enter a cache's key, so the entries of earlier releases keep their keys until then.
"""

from collections.abc import Callable, Container
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

KNOWN_AS = "_aiorecords_known_as"

_declared: list[tuple[str, Any]] = []


class Versioned:
    """A subclass that sets `name` is registered under it."""

    version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(name := vars(cls).get("name"), str):
            _declared.append((name, cls))


def versioned(name: str, version: int) -> Callable[[F], F]:
    """Register a public function or class that users call inside their own functions, such as `decode_image`."""
    # Not an attribute of it: functools.wraps would copy that to users' functions, and change their fingerprints.
    _declared.append((name, SimpleNamespace(version=version)))
    return lambda fn: fn


def known_as(name: str, wrapper: F, *captured: object) -> F:
    """Name a function that an operator wraps around the user's, so that its code and its own name stay out of keys.

    A cache's key then holds `name` and `captured`, which must be every value that decides its results.
    """
    vars(wrapper)[KNOWN_AS] = name, captured
    return wrapper


def declared_names() -> set[str]:
    return {name for name, _ in _declared}


def bumped_versions(names: Container[str] | None = None) -> list[tuple[str, int]]:
    """The name and version of each of `names`, or of everything, that is past version 1."""
    return sorted(
        (name, one.version) for name, one in _declared if one.version > 1 and (names is None or name in names)
    )
