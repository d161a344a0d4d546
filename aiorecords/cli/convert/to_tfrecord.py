"""Records to one TFRecord file or to shards, all of them or none."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiorecords.cli import console
from aiorecords.errors import SourceChangedError
from aiorecords.formats.tfrecord.framing import Framed
from aiorecords.ops.writing.session import WriteSession
from aiorecords.ops.writing.sinks import OutputOptions, ShardSink, Sink


class EvenShardSink(ShardSink):
    """`shard_count` shards of `total` records in order, whose numbers of records differ by one at most."""

    def __init__(self, prefix: str, shard_count: int, total: int, layout: OutputOptions) -> None:
        super().__init__(prefix, 0, layout)
        self._later = [total // shard_count + (number < total % shard_count) for number in range(shard_count)][::-1]
        self._room = self._later.pop()

    async def write(self, framed: Framed) -> None:
        while len(framed.ends):
            if not self._room:
                await self._next_shard()
            part, framed = framed.cut(min(self._room, len(framed.ends)))
            self._room -= len(part.ends)
            await self._shard.write(part)

    async def commit(self) -> list[str]:
        while self._later or self._room:
            await self._next_shard()
        return await super().commit()

    async def _next_shard(self) -> None:
        if self._room or not self._later:
            raise SourceChangedError("The input changed after its records were counted. Nothing was written.")
        await self._shard.commit()
        await self._begin_shard()
        self._room = self._later.pop()


def write(records: Iterable[bytes], sink: Sink, storage_options: Mapping[str, Any]) -> tuple[int, list[str]]:
    """The number of records, and the files that they went to."""
    session, count = WriteSession(sink, storage_options), 0
    try:
        session.flush()
        with console.progress("Writing", "records") as advance:
            for record in records:
                session.write(record)
                count += 1
                advance(1)
        return count, session.commit()
    finally:
        session.close()
