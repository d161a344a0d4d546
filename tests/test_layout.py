"""Imports run one way, and importing the package stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import aiorecords

PACKAGE = Path(aiorecords.__file__).parent

# A part may import itself and the lines above its own.
LAYERS = [
    ["calls", "errors", "versioning"],
    ["hashing", "runtime", "values"],
    ["arguments", "_native"],
    ["formats", "storage", "workers"],
    ["engine"],
    ["ops"],
    ["adapters"],
    ["dataset", "aiofs"],
    ["fs", "queues", "readers", "sources", "writers"],
    ["inference", "tfrecord_source"],
    ["__init__"],
    ["cli"],
    ["__main__"],
]
LAYER_OF = {part: number for number, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level <= 1, f"{path} has a relative import that leaves its folder"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, part, *_ in (f"{name}.__init__".split(".") for name in names):
            if package == "aiorecords":
                yield part if part in LAYER_OF else "__init__"


def test_imports_run_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        upward += [
            (str(path), part) for part in imported_parts(path) if part != own and LAYER_OF[part] >= LAYER_OF[own]
        ]
    assert not upward


def test_reading_memory_imports_nothing_heavy():
    script = "import sys, aiorecords as ar; list(ar.range(3).map(str).batch(2)); print(*sys.modules)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", script], text=True).split()
    }
    assert {"aiorecords", "numpy"} <= loaded
    assert not loaded & {
        "aiohttp",
        "botocore",
        "fsspec",
        "gcsfs",
        "google",
        "jax",
        "ray",
        "s3fs",
        "tensorflow",
        "torch",
    }
