"""The public interface is documented, and the manual names nothing else."""

import re
from pathlib import Path

from tests.support.public import public_names

ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


def test_every_public_name_has_a_docstring():
    assert not [name for name, value in public_names() if value is not None and not value.__doc__]


def test_the_manual_has_every_public_name():
    words = set(re.findall(r"\w+", CODE))
    assert not [name for name, _ in public_names() if name.rpartition(".")[2] not in words]


def test_the_manual_uses_only_public_names():
    used = set(re.findall(r"\bar\.((?:fs\.|aiofs\.)?\w+)", CODE))
    assert not used - {name for name, _ in public_names()}
