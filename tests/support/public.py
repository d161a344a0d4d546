"""The public interface."""

import inspect

import aiorecords as ar


def public_names():
    """Each name, with its value. The protobuf classes, which are made on first use, have no members of ours."""
    for name in ar.__all__:
        value = vars(ar).get(name)
        yield name, value
        if inspect.ismodule(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        elif inspect.isclass(value):
            for kind in (kind for kind in value.__mro__ if kind.__module__.startswith("aiorecords")):
                for member, part in vars(kind).items():
                    if member[0] != "_" and (inspect.isroutine(part) or isinstance(part, property)):
                        yield f"{name}.{member}", part
