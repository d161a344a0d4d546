"""The table of benchmarks."""

from . import features, local, maps, remote, scale, small


def all_rows():
    modules = [local, remote, maps, small, features, scale]
    return [row for module in modules for group in module.GROUPS for row in group()]
