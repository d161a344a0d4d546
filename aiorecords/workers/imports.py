"""Letting a worker import what its parent has imported.

The parent's `sys.path` finds nearly everything. It misses a module loaded straight from a file (a configuration, a
test), and one found in a working directory that has since changed. For those the worker is told where the file is.
"""

import marshal
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType


def describe_imports() -> bytes:
    """Serialize the parent's `sys.path`, `sys.argv` and the file of each imported module."""
    files: dict[str, str | None] = {}
    for spec in _specs():
        if spec.origin and spec.origin.endswith(".py"):
            files[name := str(spec.name)] = str(spec.origin)
            while (name := name.rpartition(".")[0]) and name not in files:
                files[name] = None  # a package with no file, unless its own spec has one
    path = [str(entry) for entry in sys.path if isinstance(entry, str)]
    return marshal.dumps((path, [str(argument) for argument in sys.argv], files))


def restore_imports(description: memoryview) -> None:
    """Apply the result of `describe_imports` in a worker."""
    sys.path[:], sys.argv[:], files = marshal.loads(description)
    sys.meta_path.append(_FallbackFinder(files))


def unfinished_imports() -> list[str]:
    """The modules whose top-level code is running now."""
    return [spec.name for spec in _specs() if getattr(spec, "_initializing", False)]


def _specs() -> Iterator[ModuleSpec]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType):
            # Not getattr, which would make a lazy module load.
            spec = object.__getattribute__(module, "__dict__").get("__spec__")
            if isinstance(spec, ModuleSpec) and spec.name == name:
                yield spec


class _FallbackFinder:
    def __init__(self, files: dict[str, str | None]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        from importlib.util import spec_from_file_location

        file = self._files[name]
        return ModuleSpec(name, None, is_package=True) if file is None else spec_from_file_location(name, file)
