"""Lists of shards as WebDataset's users write them."""

import re

from aiorecords.errors import ArgumentError
from aiorecords.storage.names.paths import Paths, scheme_of

_FSSPEC_CHAIN = re.compile(r"(\w*cache|dask|(zip|tar|libarchive)(://.*)?)::\w+://")
_IN_QUERY_OR_IPV6 = re.compile(r"https?://.*\?|\w+://[^/]*\[[^]]*\Z", re.IGNORECASE)


def split_shard_list(paths: Paths) -> Paths:
    """The paths that `::` joins in one str. In a list or a Path, `::` is part of a name."""
    if isinstance(paths, str) and not _FSSPEC_CHAIN.match(paths):
        parts: list[str] = []
        for part in paths.split("::"):
            if parts and _IN_QUERY_OR_IPV6.match(parts[-1]) and not scheme_of(part):
                parts[-1] += f"::{part}"
            else:
                parts.append(part)
        paths = parts
    if isinstance(paths, list | tuple) and any(isinstance(path, str) and path.startswith("pipe:") for path in paths):
        # Not shown: such commands often hold a token.
        raise ArgumentError("A shard starts with 'pipe:', but no command is ever run. Give the shard's own URL.")
    return paths
