"""The table of benchmarks."""

from . import features, jsonl, local, maps, remote, scale, small


def all_rows():
    modules = [local, remote, maps, small, features, scale, jsonl]
    return [row for module in modules for group in module.GROUPS for row in group()]
