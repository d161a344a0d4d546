"""Finding rows by their number among a reader's files, from the indexes of only those that come before."""

import contextlib
import sys
from dataclasses import replace

import numpy as np

from aiorecords.engine import ShardSpec
from aiorecords.errors import DataError, StorageError
from aiorecords.ops.reading.file_sizes import FileSizer
from aiorecords.ops.reading.indexed.block_indexes import BlockIndexes
from aiorecords.ops.sharding.files import HASH_SPACE, FileSlice, FileSlices, assign_files, bound_of, within


async def skip_rows(sizer: FileSizer, files: FileSlices, count: int) -> tuple[FileSlices, int, int]:
    """`files`, the number of the first that is still to be read, and how many rows of `count` must yet be dropped.

    That file's slice starts later, if it can be read from there. Without indexes nothing changes.
    """
    with contextlib.suppress(DataError, StorageError):  # Reading tells what is wrong, if that matters.
        found = await sizer.leading_rows(files, count)
        if not found or count >= sum(map(len, found)):
            return files, len(found), count - sum(map(len, found))
        number, left = len(found) - 1, count - sum(map(len, found[:-1]))
        rest = FileSlice(files[number].info, found[-1][left:], count=files[number].count)
        file = await sizer.with_offsets(rest, int(files.rows[number]))
        # A stream that drops the rows itself would have states from before them, which a resume takes for the start.
        if file.stop_offset is None and not isinstance(sizer.indexes, BlockIndexes):
            return files, number, left
        return replace(files, parts=files.parts | {number: file}), number, 0
    return files, 0, count


async def window_of(sizer: FileSizer, files: FileSlices, start: int, stop: int | None) -> FileSlices:
    """The rows from `start` to `stop` of indexed files."""
    if files.is_counted:
        return within(files, [(start, min(files.edges()[-1], files.edges()[-1] if stop is None else stop))])
    counts = list(map(len, await sizer.leading_rows(files, start if stop is None else stop - 1)))
    if stop is not None or sum(counts) <= start:
        rows, sizes = files.rows[: len(counts)], np.zeros_like(files.sizes)
        sizes[rows] = counts
        return await window_of(sizer, replace(files, rows=rows, sizes=sizes, is_counted=True), start, stop)
    if counts[-1] > HASH_SPACE:  # No fraction of the file starts at exactly that row.
        return await window_of(sizer, files, start, sys.maxsize)
    # The later files are not counted, so ranks share them by size.
    rest = files.at(np.arange(len(counts) - 1, len(files)))
    first = FileSlice(rest[0].info, hash_range=(bound_of(start - sum(counts[:-1]), counts[-1]), HASH_SPACE))
    return replace(rest, parts={0: first})


async def assign_blocks(indexes: BlockIndexes, files: FileSlices, shard: ShardSpec) -> FileSlices:
    """As `assign_files`, but a boundary moves to the edge of its block, unless that is larger than a rank's shard."""
    own, share = assign_files(files, [shard]), files.edges()[-1] / shard.world_size
    before = {int(files.rows[index]): file.hash_range for index, file in files.parts.items()}

    async def aligned(file: FileSlice, row: int) -> FileSlice:
        with contextlib.suppress(DataError):  # It comes again in the file's turn.
            if file.hash_range and (count := len(index := (await indexes.load(file.info))[0])):
                low, high = before.get(row) or (0, HASH_SPACE)

                def moved(bound: int) -> int:
                    at = min(count * bound // HASH_SPACE, count - 1)
                    block = int(index.rows.searchsorted(at, "right"))
                    start, stop = index.rows[block - 1 : block + 1].tolist()
                    if bound in (low, high) or (stop - start) / count * files.sizes[row] > share * 1.001:
                        return bound
                    return min(high, max(low, bound_of(start if at - start < stop - at else stop, count)))

                return replace(file, hash_range=(moved(file.hash_range[0]), moved(file.hash_range[1])))
        return file

    return replace(own, parts={index: await aligned(file, int(own.rows[index])) for index, file in own.parts.items()})
