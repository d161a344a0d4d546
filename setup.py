"""Builds the native core. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("aiorecords/_native")

# Only the project's own builds fail on a warning: a newer compiler must not break a user's install.
STRICT = ["-Werror"] if os.environ.get("AIORECORDS_WERROR") else []

setup(
    ext_modules=[
        Extension(
            "aiorecords._native.core",
            sources=sorted(map(str, NATIVE.rglob("*.c"))),
            depends=sorted(map(str, NATIVE.rglob("*.h"))),
            include_dirs=[str(NATIVE)],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden", "-Wall", "-Wextra", *STRICT],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
