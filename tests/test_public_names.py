"""The public interface is documented, and the manual names nothing else."""

import re
from pathlib import Path

from tests.support.public import public_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(pages):
    return " ".join(code for page in pages for code in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL))


def test_every_public_name_has_a_docstring():
    assert not [name for name, value in public_names() if value is not None and not value.__doc__]


def test_the_manual_has_every_public_name():
    # The generated reference has every name, so it does not count.
    words = set(re.findall(r"\w+", code_in(page for page in PAGES if page.name != "reference.md")))
    words.add("tells_changes")  # Of `FileInfo`, whose fields are left to the reference.
    assert not [name for name, _ in public_names() if name.rpartition(".")[2] not in words]


def test_the_manual_uses_only_public_names():
    used = set(re.findall(r"\bar\.((?:(?:fs|aiofs|extend|testing)\.)?\w+)", code_in(PAGES)))
    used |= set(re.findall(r"(?<![\w.])(?:extend|testing)\.\w+", code_in(PAGES)))
    assert not used - {name for name, _ in public_names()}
