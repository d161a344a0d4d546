"""List or clear what is kept in a cache folder.

That is a folder given as cache_dir= to a reader, or to Dataset.cache(). Other files in it are left alone, and
iterators that are using it keep working.

  aiorecords cache list ~/.cache/shards
"""

import argparse
import os
import time

from aiorecords.cli import console
from aiorecords.errors import NotFoundError
from aiorecords.ops.caching import maintenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "clear"))
    parser.add_argument("folder", metavar="FOLDER")


def run(arguments: argparse.Namespace) -> int:
    folder = os.path.expanduser(arguments.folder)
    if not os.path.isdir(folder):
        raise NotFoundError(
            "A cache is a local folder, not a URL." if "://" in folder else f"{folder}: no such folder."
        )
    is_clearing = arguments.action == "clear"
    entries = maintenance.clear(folder) if is_clearing else maintenance.list_entries(folder)
    if entries and not is_clearing:
        console.show_table([["kind", "size", "last used", "state", "name"], *map(_row, entries)])
    count = "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"
    console.show(f"{'Removed ' * is_clearing}{count}, {console.size_text(sum(entry.bytes for entry in entries))}")
    return 0


def _row(entry: maintenance.CacheEntry) -> list[str]:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
    return [entry.kind, console.size_text(entry.bytes), used, "whole" if entry.is_complete else "partial", entry.name]
