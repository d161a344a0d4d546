"""Every public name and command-line flag. `load` lists what the stored description has and this tree lacks."""

import argparse
import inspect
import os
import pkgutil
import runpy
from unittest import mock

import aiorecords as ar

INTERNAL_CONSTRUCTORS = {"Dataset", "DatasetIterator", "QueueRunner", "aiofs.AsyncFile"}
"""The library makes these, from values of its own."""
NOT_FOR_CALLERS = {"__new__", "__init__", "__post_init__", "__getstate__", "__setstate__", "__annotate_func__"}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # The constructor of a built-in base class.
        return []
    return [(item.name, item.kind.name, None if item.default is item.empty else repr(item.default)) for item in found]


def describe(name, value):
    """Pairs of a name and its facts. A later release may add to a set or a signature, and must keep all else."""
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}".lstrip("."), getattr(value, member))
    elif inspect.isclass(value):
        bases = {base.__name__ for base in value.__mro__ if issubclass(base, BaseException | tuple)}
        yield name, {"module": value.__module__, "qualname": value.__qualname__, "bases": bases}
        if name not in INTERNAL_CONSTRUCTORS and "()" not in name:
            yield f"{name}()", {"parameters": parameters(value)}
        ours = [base for base in value.__mro__ if base.__module__.startswith("aiorecords")]
        for member in {member for base in ours for member in [*vars(base), *inspect.get_annotations(base)]}:
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member, None))
            elif member.endswith("__") and member not in NOT_FOR_CALLERS and inspect.isfunction(getattr(value, member)):
                yield f"{name}.{member}", {}
    elif inspect.isroutine(value):
        yield name, {"is async": inspect.iscoroutinefunction(value), "parameters": parameters(value)}
    else:
        yield name, {}


def returned_objects():
    os.environ.update(KERAS_BACKEND="numpy", KERAS_HOME=os.path.abspath("keras"))
    yield from describe("to_torch()", type(ar.range(3).to_torch()))
    yield from describe("to_keras()", type(ar.range(3).batch(2).to_keras()))
    for mode in ("w", "wb"):
        with ar.fs.open("written", mode) as file:
            yield from describe(f"fs.open() in mode {mode}", type(file))


class ParserFound(BaseException):
    pass


def command_line():
    def interrupt(parser, *_):
        raise ParserFound(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", interrupt):
            runpy.run_module("aiorecords", run_name="__main__")
    except ParserFound as found:
        return describe_parser(*found.args)


def describe_parser(parser):
    positionals = [action for action in parser._actions if not action.option_strings]
    required = [action.option_strings for action in parser._actions if action.required and action.option_strings]
    yield parser.prog, {"positionals": [action.nargs for action in positionals], "required": required}
    for action in parser._actions:
        for flag in action.option_strings or [positionals.index(action)]:
            facts = {"nargs": action.nargs, "choices": set(action.choices or ()), "default": repr(action.default)}
            yield f"{parser.prog} {flag}", facts
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from describe_parser(command)


CASES = {
    "public names": lambda: describe("", ar),
    "returned objects": returned_objects,
    "top-level modules": lambda: ((module.name, {}) for module in pkgutil.iter_modules(ar.__path__)),
    "command line": command_line,
}


def accepts_every_call(now, was):
    def positional(parameters):
        return [parameter for parameter in parameters if parameter[1] in POSITIONAL]

    # The default budget follows the cores, so it is no longer a number. Every number is still accepted.
    was = [
        (name, kind, "None" if (name, kind, "None") in now and name == "memory_bytes" else default)
        for name, kind, default in was
    ]
    added = set(now) - set(was)
    is_optional = all(default is not None or kind.startswith("VAR_") for _, kind, default in added)
    return set(was) <= set(now) and is_optional and positional(now)[: len(positional(was))] == positional(was)


def keeps(fact, now, was):
    if fact == "parameters":
        return now is not None and accepts_every_call(now, was)
    return was <= (now or set()) if isinstance(was, set) else now == was


def store(name):
    description = dict(CASES[name]())
    assert description
    return description, ""


def load(name, stored):
    present = dict(CASES[name]())
    gone = [f"{item} is gone" for item in stored if item not in present]
    changed = [
        f"{item}: {fact} was {was}, and is {present[item].get(fact)}"
        for item in sorted(stored.keys() & present.keys())
        for fact, was in stored[item].items()
        if not keeps(fact, present[item].get(fact), was)
    ]
    return "\n".join(gone + changed)
