"""pyproject.toml declares exactly the third-party packages that the code imports."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

DEVELOPMENT_EXTRAS = {"bench", "dev", "docs", "fuzz", "integration"}
# Users bring their own, so only adapters may import these. pyarrow comes with Ray Data.
FRAMEWORKS = {"jax", "keras", "pyarrow", "ray", "tensorflow", "torch"}
# Used only where the user has installed and set it up: it refreshes the token of its own login.
IF_INSTALLED = {"hub_auth.py": {"huggingface-hub"}}
# The modules that need a distribution of another name.
DISTRIBUTIONS = {
    "PIL": "pillow",
    "google.auth": "google-auth",
    "google.auth.transport.requests": "requests",
    "google.protobuf": "protobuf",
}


def names_in(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def imported_distributions(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.update(f"{node.module}.{alias.name}" for alias in node.names)
    found = set()
    for module in modules:
        top = module.partition(".")[0]
        if top != "aiorecords" and top not in sys.stdlib_module_names:
            renamed = [name for prefix, name in DISTRIBUTIONS.items() if f"{module}.".startswith(f"{prefix}.")]
            found |= names_in(renamed or [top])
    return found


IMPORTS = {path.relative_to(ROOT): imported_distributions(path) for path in ROOT.glob("aiorecords/**/*.py")}


def test_every_import_is_declared():
    declared = names_in(PROJECT["dependencies"])
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra not in DEVELOPMENT_EXTRAS:
            declared |= names_in(requirements)
    undeclared = {
        str(path): missing
        for path, names in IMPORTS.items()
        if (
            missing := names
            - declared
            - (FRAMEWORKS if "adapters" in path.parts else IF_INSTALLED.get(path.name, set()))
        )
    }
    assert not undeclared


def test_every_dependency_is_imported():
    assert not names_in(PROJECT["dependencies"]).difference(*IMPORTS.values())
