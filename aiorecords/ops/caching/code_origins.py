"""Where code comes from: whether it is the user's or a library's, and what represents a module in a fingerprint."""

import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path

PACKAGE = __name__.partition(".")[0]


def hash_parts(*parts: bytes | bytearray | str) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)


def source_digest(name: str) -> bytes:
    """Of the file of a module of the user's. Nothing is imported, so the answer is the same before and after a run."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
        if spec is None or is_library_file(spec.origin or ""):
            return b""
        folders = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
        files = [file for at in folders for file in (at.with_suffix(".py"), at / "__init__.py")]
        return hash_parts(*(file.read_bytes() for file in files or [Path(spec.origin or "")] if file.is_file()))
    except (ImportError, ValueError, OSError):
        return b""


@functools.cache
def installed_digest(file: str) -> bytes:
    """The user's own package may be installed too, and change without a new version."""
    try:
        return hash_parts(Path(file).read_bytes()) if file.endswith(".py") else b""
    except OSError:
        return b""


def release(module: str) -> str:
    """A library's module and version. Our own version never counts."""
    package = None if is_ours(module) else sys.modules.get(module.partition(".")[0])
    return f"{module} {getattr(package, '__dict__', {}).get('__version__', '')}"


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE


def is_users(module: types.ModuleType) -> bool:
    if module.__name__ == "__main__":
        return True
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return not is_library_file(file) if file else module.__name__ not in sys.stdlib_module_names


@functools.cache
def is_library_file(file: str) -> bool:
    if file.startswith("<") or not file:
        return file.startswith("<frozen")
    path = Path(file).resolve()
    return file in ("built-in", "frozen") or any(path.is_relative_to(folder) for folder in _library_folders())


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    folders += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return [Path(folder).resolve() for folder in folders]
