"""`list_files`: the files that a pattern matches, as elements."""

from aiorecords import hashing
from aiorecords.engine import Call, Chunk, Position, Scope, Stage, Traits, operator
from aiorecords.engine.checkpoint.seeds import random_key
from aiorecords.engine.chunk import MAX_CHUNK_ELEMENTS
from aiorecords.ops.reading.file_source import FileSource
from aiorecords.values.items import Objects


@operator
class ListFiles(FileSource):
    name = "list_files"
    gives_info: bool = False
    """Gives `FileInfo` in place of URLs, so that `read_files` need not look them up again."""

    @property
    def traits(self) -> Traits:
        return super().traits._replace(lists_files=True)

    def options(self) -> Call:
        return Call.of(self.name, shuffle=bool(self.random), seed=self.random and self.random.seed)

    async def stage(self, scope: Scope, position: Position) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        listing.check(scope, position.state)
        files = listing.files
        if self.random:
            order = hashing.permutation(random_key(scope, self, scope.settings.epoch), len(files))
            files = [files[index] for index in order.tolist()]
        for start in range(position.skip, len(files), MAX_CHUNK_ELEMENTS):
            run = files[start : start + MAX_CHUNK_ELEMENTS]
            yield Chunk(Objects(run if self.gives_info else [info.url for info in run]), listing.fingerprint, start)
