"""Lists of shards as WebDataset's users write them."""

import re

from aiorecords.errors import ArgumentError
from aiorecords.storage.names.paths import Paths, scheme_of

_FSSPEC_CHAIN = re.compile(r"(\w*cache|dask|(zip|tar|libarchive)(://.*)?)::\w+://")


def split_shard_list(paths: Paths) -> Paths:
    """The paths that `::` joins in one str. In a list or a Path, `::` is part of a name."""
    if not isinstance(paths, str) or _FSSPEC_CHAIN.match(paths):
        return paths
    parts: list[str] = []
    for part in paths.split("::"):
        if part.startswith("pipe:"):
            raise ArgumentError("A shard starts with 'pipe:', but no command is ever run. Give the shard's own URL.")
        # An IPv6 address or a signature may hold `::` too.
        if parts and scheme_of(parts[-1]) and not scheme_of(part):
            parts[-1] += f"::{part}"
        else:
            parts.append(part)
    return parts
