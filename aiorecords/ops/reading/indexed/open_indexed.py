"""Reading a list of indexed files: the indexes of the next ones are read early, so that their blocks can follow."""

import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import islice
from typing import Any

from aiorecords.engine import Position, Scope
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.engine.prefetcher import Prefetcher
from aiorecords.formats.indexed import IndexedFormat
from aiorecords.formats.protocols import OnSkip
from aiorecords.ops.reading.access import Access
from aiorecords.ops.reading.indexed.block_indexes import BlockIndexes
from aiorecords.ops.reading.indexed.indexed_file import IndexedFile, IndexedReading
from aiorecords.ops.reading.open_files import MAX_PREFETCHED_FILES, FileCursor, decoded_quota
from aiorecords.ops.reading.read_ahead import ReadAhead
from aiorecords.ops.reading.stages import decode_metrics
from aiorecords.ops.round_robin import Input
from aiorecords.ops.sharding.files import FileSlice

MIN_FILES_AHEAD, MAX_FILES_AHEAD = 2, 64


def open_indexed(
    scope: Scope,
    access: Access,
    form: IndexedFormat,
    on_skip: OnSkip | None,
    files: Sequence[FileSlice],
    streams: int,
    position_of: Callable[[int], Position | None],
    origin: Any,
) -> Prefetcher[Input]:
    """As `open_files`."""
    metrics = decode_metrics(scope.metrics)
    # An index tells how many bytes `take` needs, so nothing is left to estimate.
    ahead = ReadAhead(scope.child(metrics, wanted=math.inf), iter(()), len(files), streams)
    indexes, quota = BlockIndexes(scope, access, form), decoded_quota(scope, files)
    reading = IndexedReading(access, indexes, ahead, on_skip, streams, quota)
    typical_bytes = max((file.info.size or CHUNK_BYTES for file in islice(files, MAX_PREFETCHED_FILES)), default=1)

    def files_ahead(opened: int) -> int:
        """How many indexes to read beyond the file that opens now. Under `take`, -1 leaves its own for its turn."""
        count = min(MAX_FILES_AHEAD, max(MIN_FILES_AHEAD, ahead.share.nbytes // typical_bytes))
        if scope.settings.wanted == math.inf:
            return count
        return 0 if opened < streams else min(count, opened - streams - 1)

    async def inputs() -> AsyncGenerator[Input, None]:
        positions = ((number, at) for number in range(len(files)) if (at := position_of(number)))
        upcoming: deque[tuple[int, Position, IndexedFile]] = deque()
        for opened in range(len(files)):
            count = 1 + files_ahead(opened)
            for number, at in islice(positions, max(0, max(1, count) - len(upcoming))):
                is_first = opened + len(upcoming) < streams
                upcoming.append(
                    (number, at, IndexedFile(scope.child(metrics), reading, files[number], at.state, is_first))
                )
            if not upcoming:
                return
            for _, _, file in islice(upcoming, count):
                file.prefetch()
            number, at, file = upcoming.popleft()
            yield Input(number, FileCursor(file.scope, file.chunks(), at, file.download).prefetch(quota=quota), origin)
            file.prefetch()

    return Prefetcher(scope, inputs(), lambda _: 0, depth=1)
