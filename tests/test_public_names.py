"""The public interface is documented, and the manual names nothing else."""

import inspect
import re
from pathlib import Path

import aiorecords as ar

ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


def public_names():
    """Each name, with its value. The protobuf classes, which are made on first use, have no members of ours."""
    for name in ar.__all__:
        value = vars(ar).get(name)
        yield name, value
        if inspect.ismodule(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        elif inspect.isclass(value):
            for kind in (kind for kind in value.__mro__ if kind.__module__.startswith("aiorecords")):
                for member, part in vars(kind).items():
                    if member[0] != "_" and (inspect.isroutine(part) or isinstance(part, property)):
                        yield f"{name}.{member}", part


def test_every_public_name_has_a_docstring():
    assert not [name for name, value in public_names() if value is not None and not value.__doc__]


def test_the_manual_has_every_public_name():
    words = set(re.findall(r"\w+", CODE))
    assert not [name for name, _ in public_names() if name.rpartition(".")[2] not in words]


def test_the_manual_uses_only_public_names():
    used = set(re.findall(r"\bar\.((?:fs\.|aiofs\.)?\w+)", CODE))
    assert not used - {name for name, _ in public_names()}
