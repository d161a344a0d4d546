"""The public interface."""

import inspect

import aiorecords as ar


def public_names(module=ar, prefix=""):
    """Each name, with its value. The protobuf classes, which are made on first use, have no members of ours."""
    for name in module.__all__:
        value = vars(module).get(name)
        yield prefix + name, value
        if inspect.ismodule(value):
            yield from public_names(value, f"{name}.")
        elif inspect.isclass(value):
            for kind in (kind for kind in value.__mro__ if kind.__module__.startswith("aiorecords")):
                for member, part in vars(kind).items():
                    if member[0] != "_" and (inspect.isroutine(part) or isinstance(part, property)):
                        yield f"{prefix}{name}.{member}", part
