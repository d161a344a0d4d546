"""Finding and loading the index files beside TFRecord shards."""

from aiorecords.engine import Scope
from aiorecords.errors import AccessError, NotFoundError
from aiorecords.formats.tfrecord.index import index_names, parse_index
from aiorecords.ops.reading.access import Access
from aiorecords.storage.cache.source import NotCachedError
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import redact
from aiorecords.storage.source import FileInfo
from aiorecords.values.composite import Indices


class IndexFinder:
    """A dataset names all its indexes by one convention, so the one that worked last is tried first."""

    def __init__(self, scope: Scope, access: Access) -> None:
        self._scope = scope
        self._access = access
        self._likeliest = 0

    async def boundaries(self, info: FileInfo) -> Indices | None:
        """Where each record of `info` starts, and where the last one ends. None if it has no index."""
        names = index_names(info.url)
        for convention in sorted(range(len(names)), key=lambda convention: convention != self._likeliest):
            index = FileInfo(names[convention], redact(names[convention]))
            try:
                data = await read_whole(self._access.open(self._scope, index))
            except (NotFoundError, AccessError, NotCachedError):  # If it may not list, S3 refuses a missing name.
                continue
            self._likeliest = convention
            (info,) = await self._access.with_metadata(self._scope, [info])
            if info.size is None:
                return None
            return await self._scope.work(parse_index, data, index.name, info.size, nbytes=len(data))
        return None
