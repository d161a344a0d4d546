"""Pickling between a parent and its workers. Nothing from a dataset is ever unpickled.

This is cloudpickle, with these differences:

- Large arrays and bytes are passed to the channel uncopied, and every array arrives writable.
- A class that went out by value (one from a script or notebook) comes back as a token. cloudpickle would send its
  definition back and overwrite the methods of the original with copies that no longer see the script's globals.
- Exceptions are rebuilt without calling their `__init__`, which seldom takes what `args` holds.
- The global random generators stand for the receiver's own, so `from random import random` clones no state.
"""

import copyreg
import functools
import pickle
import struct
import sys
import types
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import cloudpickle

from .imports import unfinished_imports

_LARGE_ARRAY_BYTES = 16 * 1024
_CACHED_FUNCTION = type(functools.cache(abs))
_GENERATORS = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}
_NAMES_OF_THIS_MODULE = ("aiorecords.workers.pickling", "_aiorecords_worker.pickling")


class Pickled(NamedTuple):
    """The parts of a pickle stream, and the out-of-band buffers of its large arrays."""

    stream: list[Any]
    buffers: list[Any]


class Codec:
    """Pickles for one side of a pool, and remembers the classes that both sides have.

    `unfinished` names modules or packages that are being imported. Until they finish, a value that the other side would
    have to import from one of them raises `PicklingError`.
    """

    def __init__(self, *, in_worker: bool = False, unfinished: Collection[str] = ()) -> None:
        self._in_worker = in_worker
        self._unfinished = unfinished
        self._classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
        self._tokens: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
        self._setup: tuple[Any, ...] = ()

    def dump(self, value: object) -> Pickled:
        """Pickle `value`. The result points into its arrays, so send it before they change."""
        return self._dump(value, out_of_band=True)[0]

    def dump_bytes(self, value: object) -> bytes:
        return b"".join(self._dump(value, out_of_band=False)[0].stream)

    def dump_setup(self, value: object) -> bytes:
        """Pickle what every worker loads first. Later pickles refer to its classes by token."""
        pickled, classes = self._dump(value, out_of_band=False)
        self._register_shared(classes)
        return b"".join(pickled.stream)

    def load(self, stream: bytes | memoryview, buffers: Sequence[Any] = ()) -> Any:
        return self._load(stream, buffers)[0]

    def load_setup(self, stream: bytes | memoryview) -> Any:
        # Keeps the classes that tokens stand for, and the globals in which an initializer leaves its state.
        self._setup = self._load(stream, ())
        return self._setup[0]

    def _load(self, stream: bytes | memoryview, buffers: Sequence[Any]) -> tuple[Any, dict[int, type]]:
        value, classes = _Unpickler(stream, buffers, self._classes).load()
        if self._in_worker:
            self._register_shared(classes)
        return value, classes

    def _dump(self, value: object, *, out_of_band: bool) -> tuple[Pickled, dict[int, type]]:
        pickled = Pickled([], [])
        pickler = _Pickler(pickled, self._tokens, self._unfinished, out_of_band)
        # The table fills while the value is pickled, and is complete by the time it is pickled itself.
        pickler.dump((value, pickler.by_value))
        if not self._in_worker:
            self._classes.update(pickler.by_value)
        return pickled, pickler.by_value

    def _register_shared(self, classes: dict[int, type]) -> None:
        for token, cls in classes.items():
            self._classes[token] = cls
            self._tokens[cls] = token


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, out: Pickled, tokens: weakref.WeakKeyDictionary[type, int], unfinished: Collection[str], out_of_band: bool
    ) -> None:
        # Replaces each large array, whose own buffer would be marked read-only if it is so here.
        placeholder = self._placeholder = bytearray(1)

        def write(part: Any) -> None:
            out.stream.append(part.raw() if isinstance(part, pickle.PickleBuffer) else part)

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            return memoryview(buffer).obj is not placeholder

        super().__init__(types.SimpleNamespace(write=write), protocol=5, buffer_callback=is_in_band)
        self.by_value: dict[int, type] = {}
        self._tokens = tokens
        self._unfinished = unfinished
        self._buffers = out.buffers if out_of_band else None
        self._ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is self._ndarray:
            return self._reduce_array(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if issubclass(kind, BaseException):
            return _reduce_exception(value)
        if kind is struct.Struct:  # Parsers often hold one.
            return kind, (value.format,)
        if kind is _CACHED_FUNCTION and _is_local(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if location := _GENERATORS.get(kind.__name__):
            module = sys.modules.get(location[0])
            if value is getattr(module, location[1], None):
                return getattr, (module, location[1])
        return self._reduce_default(value)

    def _reduce_default(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if self._unfinished and reduced is NotImplemented:
            _reject_unfinished(value, self._unfinished)
        return reduced

    def _reduce_class(self, cls: type) -> Any:
        if (token := self._tokens.get(cls)) is not None:
            return _class_of, (token,)
        reduced = self._reduce_default(cls)
        if reduced is not NotImplemented:
            self.by_value[id(cls)] = cls
        return reduced

    def _reduce_array(self, array: Any) -> Any:
        if array.dtype.hasobject or not array.itemsize:
            return array.__reduce__()
        order = "F" if array.flags.fnc else "C"
        data: object
        if self._buffers is None or array.nbytes < _LARGE_ARRAY_BYTES:
            data = bytearray(array.tobytes(order))
        else:
            self._buffers.append(array.ravel(order).view("u1"))
            data = pickle.PickleBuffer(self._placeholder)
        return self._ndarray, (array.shape, array.dtype, data, 0, None, order)


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, stream: bytes | memoryview, buffers: Sequence[Any], classes: weakref.WeakValueDictionary[int, type]
    ) -> None:
        super().__init__(_MemoryViewFile(memoryview(stream)), buffers=buffers)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if module not in _NAMES_OF_THIS_MODULE:
            return super().find_class(module, name)
        return self._classes.__getitem__ if name == _class_of.__name__ else globals()[name]


class _MemoryViewFile:
    """A file over a view, which BytesIO would first copy whole."""

    def __init__(self, view: memoryview) -> None:
        self._rest = view

    def read(self, size: int, /) -> Any:
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

    def readinto(self, target: memoryview, /) -> int:
        target[:] = self.read(len(target))
        return len(target)

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("protocol 5 has no lines")


def _class_of(token: int) -> type:
    raise pickle.UnpicklingError(f"only a Codec can look up class {token}")


def _reject_unfinished(value: object, unfinished: Collection[str]) -> None:
    """Raise if `value` belongs to a module that is still being imported.

    Pickling it by name would deadlock with that import, and a worker that imported the module would start workers too.
    """
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif isinstance(value, type | types.FunctionType | _CACHED_FUNCTION):
        name = value.__module__
    else:
        return
    for module in unfinished:
        # An import that some other thread had in progress has ended by now.
        if f"{name}.".startswith(f"{module}.") and module in unfinished_imports():
            raise pickle.PicklingError(
                f"a worker would have to import {module}, which runs this loop as it is imported; move the loop into a "
                "function that is called afterwards"
            )


def _is_local(fn: Any) -> bool:
    return fn.__module__ == "__main__" or "<" in getattr(fn, "__qualname__", "<")


def _cached(fn: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def _reduce_exception(error: BaseException) -> Any:
    cls = type(error)
    in_python = [
        isinstance(getattr(cls, name), types.FunctionType)
        for name in ("__init__", "__new__", "__reduce__", "__reduce_ex__")
    ]
    if not any(in_python[:2]) or any(in_python[2:]) or cls in copyreg.dispatch_table:
        return NotImplemented
    return exception_parts(error, lambda value: value)


def exception_parts(error: BaseException, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """A reduction of `error` that ignores its class's own methods. Arguments and attributes go through `convert`."""
    cls = type(error)
    _, args, *rest = _builtin_base(cls).__reduce__(error)
    state = dict(rest[0]) if rest else {}
    for base in cls.__mro__:
        if "__slots__" in vars(base):
            slots = [name for name, slot in vars(base).items() if isinstance(slot, types.MemberDescriptorType)]
            state.update({name: getattr(error, name) for name in slots if hasattr(error, name)})
    state = {name: convert(value) for name, value in state.items()}
    return _new_exception, (cls, tuple(map(convert, args))), state, None, None, _set_attributes


def _builtin_base(cls: type) -> Any:
    builtins = [base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)]
    return max(builtins, key=lambda base: base.__basicsize__)


def _new_exception(cls: type, args: tuple[Any, ...]) -> Any:
    base = _builtin_base(cls)
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    return error


def _set_attributes(error: BaseException, state: dict[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(error, name, value)
