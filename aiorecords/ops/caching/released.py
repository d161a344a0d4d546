"""The fingerprints of aiorecords' own code, which are the same in every release so that caches outlive upgrades.

Release 0.1.0 fingerprinted our functions and classes by module and file, and inner functions by their bytecode too.
Two texts record that, and never change. They are not Python files, so that no rename or formatter can reach them.

- released_modules.txt has a line for each module: the digest of its file, and the names that a pipeline can hold.
- released_wrappers.txt has the functions that operators wrapped around the user's, each with its `known_as` name in a
  comment. It is source because bytecode differs between Pythons. It is compiled and never run.
"""

import functools
import types
from bisect import bisect_right
from dataclasses import replace
from importlib.resources import files

import numpy as np

from aiorecords.ops.caching.code_origins import PACKAGE, nested_codes


def _text(name: str) -> str:
    return files(__package__).joinpath(f"released_{name}.txt").read_text("utf-8")


@functools.cache
def released_origin(module: str, qualname: str) -> tuple[str, bytes]:
    """The module and the file digest that represent a name, wherever it is now. A newer name has neither."""
    homes = {
        f"{PACKAGE}.{home}": bytes.fromhex(digest)
        for home, digest, *names in map(str.split, _text("modules").splitlines())
        if qualname.partition(".")[0] in names
    }
    home = module if module in homes else next(iter(homes), PACKAGE)  # fs and aiofs have the same names.
    return f"{home} ", homes.get(home, b"")


@functools.cache
def released_wrappers() -> dict[str, types.CodeType]:
    """The code of each wrapper, by the name that `known_as` gives it."""
    source = _text("wrappers")
    names = [line.partition("  # ")[2] for line in source.split("\n")]
    return {names[code.co_firstlineno - 1]: code for code in nested_codes(compile(source, "", "exec"))}


def as_unpickled(code: types.CodeType, captured: tuple[object, ...]) -> types.FunctionType:
    """A wrapper as 0.2.0 saw it in another process, where cloudpickle had dropped its file name: as a user's function.

    Its globals then entered the key. Ours did so by their names alone, so empty stand-ins do for them.
    """
    names: dict[str, object] = {"np": np, "bisect_right": bisect_right, "replace": replace}
    names |= {name: type(name, (), {"__module__": PACKAGE}) for name in ("BatchError", "Dataset", "FromItems")}
    for name in ("_inner_plan", "check_int", "collate"):
        names[name] = types.FunctionType(_text.__code__.replace(co_qualname=name), globals())
    return types.FunctionType(code, names, closure=tuple(map(types.CellType, captured)))
