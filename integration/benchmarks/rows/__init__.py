"""The table of benchmarks."""

from . import features, jsonl, local, maps, remote, scale, small, tar


def all_rows():
    modules = [local, remote, maps, small, features, scale, jsonl, tar]
    return [row for module in modules for group in module.GROUPS for row in group()]
