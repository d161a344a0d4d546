"""Digests of values and of functions, which are the same in every process for as long as their meaning is.

A user's function is fingerprinted by its code and all that it refers to. A library's is fingerprinted by its name, its
file and the library's version, and ours by name and version (see `aiorecords.versioning`). Objects are asked for their
state as pickle would ask, but nothing is ever unpickled.
"""

import dis
import functools
import hashlib
import importlib.util
import inspect
import logging
import struct
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from aiorecords.engine import Plan
from aiorecords.errors import ArgumentError
from aiorecords.ops.caching.code_origins import (
    PACKAGE,
    hash_parts,
    installed_digest,
    is_library_file,
    is_ours,
    is_users,
    nested_codes,
    release,
    source_digest,
)
from aiorecords.ops.caching.released import as_unpickled, released_origin, released_wrappers
from aiorecords.versioning import KNOWN_AS, bumped_versions

_PLAIN = frozenset({type(None), bool, int, float, complex, str, range, type(...)})
_WITHOUT_VALUE = (type(threading.Lock()), type(threading.RLock()), logging.Logger)
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__annotations__", "__firstlineno__", "__slotnames__"}
    | {"__static_attributes__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"}
    | {"_abc_impl", "_value2member_map_", "__annotate_func__", "__annotations_cache__"}
)
_HEAP_TYPE = 1 << 9
_HASH_STEP_BYTES = 16 << 20


def plan_in(value: object) -> Plan | None:
    """The plan of a dataset."""
    plan = vars(value).get("_plan") if type(value).__module__ == f"{PACKAGE}.dataset" else value
    return plan if isinstance(plan, Plan) else None


class Fingerprint:
    """One walk over values.

    Unless `is_strict`, a value with no digest is represented by its type. Without `sees_data`, arrays are not read.
    Without `sees_functions`, every function but ours is alike.
    """

    def __init__(self, *, is_strict: bool, sees_data: bool = True, sees_functions: bool = True) -> None:
        self.plans: list[Plan] = []
        """The plans of the datasets that the functions refer to."""
        self.names: set[str] = set()
        """The names of the attributes and library functions that they use."""
        self.our_names: set[str] = set()
        """Those of `names` that are not plainly another package's, as that in `pandas.read_parquet` is."""
        self.has_unread_code = False
        """Whether they use a module of the user's that was only hashed, so that `names` lacks its names."""
        self._is_strict = is_strict
        self._sees_data = sees_data
        self._sees_functions = sees_functions
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._path: list[str] = []

    def of_plan(self, plan: Plan) -> bytes:
        """The operators, their arguments and their functions. Not the data."""
        steps: list[object] = []
        for operator in plan.walk():
            identity, traits = operator.identity(), operator.traits
            functions = [self._named(str(operator.describe()), fn) for fn in traits.functions]
            if identity or traits.shard:
                steps.append((identity and str(identity), str(traits.shard), len(operator.inputs), functions))
        return hash_parts(repr(steps))

    def of_data(self, data: object) -> bytes:
        return self._named("the data of a source", data)

    def of(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _PLAIN:
            return hash_parts(kind.__name__, hex(value) if kind is int else ascii(value))
        if kind is bytes or kind is bytearray:
            return hash_parts(kind.__name__, value)
        if id(value) not in self._seen:
            # The value is kept alive so that its id is not reused. The placeholder digest breaks cycles.
            self._seen[id(value)] = value, hash_parts("cycle", str(len(self._path)))
            try:
                digest = hash_parts(*self._parts(value))
            except RecursionError:
                digest = hash_parts(self._opaque(value))
            self._seen[id(value)] = value, digest
        return self._seen[id(value)][1]

    def _named(self, name: str, value: object) -> bytes:
        self._path.append(name)
        try:
            return self.of(value)
        finally:
            self._path.pop()

    def _parts(self, value: Any) -> Iterable[bytes | str]:
        kind = type(value)
        if kind is list or kind is tuple:
            is_flat = {str, float, bool, bytes, type(None)}.issuperset(map(type, value))
            return [kind.__name__, *([ascii(value)] if is_flat else map(self.of, value))]
        if kind is dict or kind is types.MappingProxyType:
            return ["dict", self.of(list(value)), self.of(list(value.values()))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.of, value))]
        if isinstance(value, np.ma.MaskedArray):
            return ["masked", self.of([np.asarray(value), np.ma.getmaskarray(value), np.ma.filled(value)])]
        if isinstance(value, np.ndarray | np.generic):
            return self._array(np.asarray(value))
        if plan := plan_in(value):
            self.plans.append(plan)
            return ["dataset", self.of_plan(plan)]
        if not self._sees_functions and callable(value) and not is_ours(_module_of(value)):
            return ["function"]
        if isinstance(value, types.FunctionType):
            return list(self._function(value))
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, types.ModuleType):
            return ["module", self._source(value.__name__) if is_users(value) else release(value.__name__)]
        if isinstance(value, type):
            return list(self._class(value))
        return self._object(value)

    def _array(self, array: Any) -> list[bytes | str]:
        if array.dtype.hasobject:
            return ["objects", str(array.shape), self.of(array.reshape(-1).tolist())]
        content = hashlib.sha256()
        rows = np.atleast_1d(array)
        step = max(1, _HASH_STEP_BYTES * len(rows) // max(1, rows.nbytes))
        for start in range(0, len(rows) if self._sees_data and rows.nbytes else 0, step):
            content.update(np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data)
        return ["array", str(array.dtype), str(array.shape), content.digest()]

    def _function(self, fn: types.FunctionType) -> Iterator[bytes | str]:
        code = fn.__code__
        if KNOWN_AS in vars(fn):
            yield from self._wrapper(*vars(fn)[KNOWN_AS], is_unpickled=not is_library_file(code.co_filename))
            return
        if is_library_file(code.co_filename):
            self.names.add(fn.__name__)
            self.our_names.update([fn.__name__] if _is_ours(fn.__module__) else ())
            yield from (code.co_qualname, *_origin(_module_of(fn), code.co_qualname, code.co_filename))
            if "<" in code.co_qualname:  # Many lambdas and inner functions share one name.
                yield self.of(code)
                yield self._named("its defaults", (fn.__defaults__, fn.__kwdefaults__))
                yield from (self._named(name, value) for name, value in _closure(fn))
            return
        codes = list(nested_codes(code))
        attributes = sorted({name for inner in codes for name in inner.co_names})
        self.names.update(attributes)
        instructions = [instruction for inner in codes for instruction in dis.get_instructions(inner)]
        used = sorted({step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        self.our_names.update(_possibly_our_attributes(instructions, fn.__globals__ | dict(_closure(fn))))
        yield self.of(code)
        yield self._named("its defaults", (fn.__defaults__, fn.__kwdefaults__, vars(fn)))
        for name, value in [*_closure(fn), *((name, fn.__globals__[name]) for name in used if name in fn.__globals__)]:
            yield name
            yield from self._reached(name, value, attributes, ())
        for name in _imports(instructions, fn.__globals__.get("__package__")):
            yield self._source(name)

    def _source(self, module: str) -> bytes:
        self.has_unread_code |= bool(digest := source_digest(module))
        return digest

    def _wrapper(self, name: str, captured: tuple[object, ...], *, is_unpickled: bool) -> Iterator[bytes | str]:
        """The parts that represent one of our wrappers. Those that 0.2.0 had keep the parts that it gave them."""
        if (code := released_wrappers().get(name)) is None:
            yield from ("wrapper", name)
        elif is_unpickled and code.co_freevars:
            yield from self._function(as_unpickled(code, captured))
            return
        else:
            yield from (code.co_qualname, *released_origin(PACKAGE, code.co_qualname))
            yield from (self.of(code), self.of((None, None))) if code.co_freevars else ()
        yield from (self._named("its arguments", value) for value in captured)

    def _reached(
        self, name: str, value: Any, attributes: list[str], above: tuple[object, ...]
    ) -> Iterator[bytes | str]:
        """Of a module of the user's, only what the function may take from it counts."""
        if not isinstance(value, types.ModuleType) or not is_users(value):
            yield self._named(name, value)
        elif value not in above:
            for attribute in filter(vars(value).__contains__, attributes):
                yield attribute
                yield from self._reached(f"{name}.{attribute}", vars(value)[attribute], attributes, (*above, value))

    def _code(self, code: types.CodeType) -> list[bytes | str]:
        # No file name and no line numbers, so that comments can change and the project can move.
        signature = (
            code.co_argcount,
            code.co_posonlyargcount,
            code.co_kwonlyargcount,
            code.co_flags & ~inspect.CO_NESTED,
        )
        names = code.co_names, code.co_varnames, code.co_freevars
        tag = sys.implementation.cache_tag
        return [repr((tag, signature, names)), code.co_code, code.co_exceptiontable, self.of(code.co_consts)]

    def _class(self, kind: type) -> Iterator[bytes | str]:
        yield kind.__qualname__
        module = sys.modules.get(kind.__module__)
        is_native = (
            isinstance(vars(kind).get("__call__"), types.WrapperDescriptorType) or not kind.__flags__ & _HEAP_TYPE
        )
        if is_native or (module and not is_users(module)):
            self.names.add(kind.__name__)
            yield from _origin(str(kind.__module__), kind.__qualname__, getattr(module, "__file__", None) or "")
            return
        yield self.of(kind.__bases__)
        for name, member in sorted(vars(kind).items()):
            if name not in _BOOKKEEPING and not inspect.ismemberdescriptor(member):
                yield from (name, self._named(f"{kind.__name__}.{name}", member))

    def _object(self, value: Any) -> list[bytes | str]:
        if isinstance(value, _WITHOUT_VALUE):
            return ["no value"]
        if isinstance(value, types.MethodType):
            return ["method", self.of(value.__func__), self.of(value.__self__)]
        if isinstance(value, weakref.ref):
            return ["weak", self.of(value())]
        if isinstance(value, property):
            return ["property", self.of(value.fget)]
        if isinstance(value, functools.cached_property | functools.partialmethod):
            return ["descriptor", self.of([vars(value).get(name) for name in ("func", "args", "keywords")])]
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return ["wrapper", self.of(value.__wrapped__)]
        if isinstance(value, memoryview):
            return ["memoryview", value.tobytes()]
        if isinstance(value, np.ufunc):
            return ["ufunc", value.__name__, release("numpy")] if "(" not in value.__name__ else [self._opaque(value)]
        if not self._sees_data and hasattr(type(value), "__dlpack__"):
            return ["tensor"]
        try:
            state = _state(value)
        except Exception:
            return [self._opaque(value)]
        return [self.of(type(value)), self._named(f"a {type(value).__name__}", state)]

    def _opaque(self, value: object) -> str:
        if self._is_strict:
            raise ArgumentError(
                f"cache(path) cannot tell when its elements are out of date, because {' -> '.join(self._path[:8])} "
                f"holds a {type(value).__name__}, which has no fingerprint. Pass key='v1' or the like, and change "
                "it whenever what the functions do changes."
            )
        return type(value).__qualname__


def versions_used(operators: Collection[Plan], names: set[str]) -> list[tuple[str, int]]:
    """The bumped versions of `operators`, of `names`, and of all of ours that the operators' functions mention."""
    if not bumped_versions():
        return []
    # Also under key=, which replaces the user's code and not for ours.
    fingerprint = Fingerprint(is_strict=False, sees_data=False)
    fingerprint.of([operator.traits.functions for operator in operators])
    captured = [operator for plan in fingerprint.plans for operator in plan.walk()]
    names = names | fingerprint.names | {operator.name for operator in [*operators, *captured]}
    return bumped_versions(None if fingerprint.has_unread_code else names)


def _module_of(fn: object) -> str:
    """Where a plain function was defined. Its `__module__` may be that of a function that it wraps."""
    return str(fn.__globals__.get("__name__", "")) if isinstance(fn, types.FunctionType) else ""


def _origin(module: str, qualname: str, file: str) -> tuple[str, bytes]:
    return released_origin(module, qualname) if is_ours(module) else (release(module), installed_digest(file))


def _state(value: Any) -> object:
    if hasattr(type(value), "__dlpack__"):  # A tensor's own pickle holds an address.
        tensor = value.detach().cpu() if hasattr(value, "detach") else value
        return str(tensor.dtype), np.asarray(tensor.float() if "bfloat" in str(tensor.dtype) else tensor)
    if isinstance(value, Mapping) and type(value).__module__ == "os":
        return None  # The environment differs in every process.
    if hasattr(type(value), "pattern") and type(value).__module__ == "re":
        return value.pattern, value.flags
    if type(value) is struct.Struct:
        return value.format
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced, release(getattr(value, "__module__", None) or ""), getattr(value, "__wrapped__", None)
    return [*reduced[:3], *(list(part or ()) for part in reduced[3:5])]


def _closure(fn: types.FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == PACKAGE


def _possibly_our_attributes(instructions: list[dis.Instruction], variables: Mapping[str, object]) -> Iterator[str]:
    for before, step in pairwise(instructions):
        owner = variables.get(before.argval) if before.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        is_foreign = isinstance(owner, types.ModuleType) and not _is_ours(owner.__name__)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") and not is_foreign:
            yield step.argval


def _imports(instructions: list[dis.Instruction], package: str | None) -> Iterator[str]:
    """The modules that a function imports in its body, and any of the names it takes from them that may be ones."""
    steps = [step for step in instructions if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME" and (package or not steps[index - 2].argval):
            name = importlib.util.resolve_name("." * steps[index - 2].argval + step.argval, package)
            yield from (name, *(f"{name}.{member}" for member in steps[index - 1].argval or ()))
