"""The shared reader, over the shards that a TFDS split selects."""

from aiorecords import hashing
from aiorecords.engine import Call, Scope, Stage, Traits, operator
from aiorecords.errors import NotFoundError
from aiorecords.ops.reading.listing import Listing
from aiorecords.ops.reading.reader import Reader
from aiorecords.ops.round_robin import RoundRobinState
from aiorecords.storage.names.paths import redact


@operator
class TfdsShards(Reader):
    name = "read_tfds"
    folder: str = ""
    slices: str = ""
    """The split with its bounds in records, so that every way to write it has one identity."""

    @property
    def traits(self) -> Traits:
        return super().traits._replace(is_loose=False)

    def options(self) -> Call:
        reading = super().options().arguments[len(self.format.identity().arguments) :]
        # A shard's length decides which records a slice has, so checkpoints and cache keys must cover it.
        call = Call.of(self.name, split=self.slices, lengths=f"{hashing.digest(self.counts):016x}")
        return call._replace(arguments=call.arguments + reading)

    def describe(self) -> Call:
        arguments = super().describe().arguments
        return Call(self.name, (repr(redact(self.folder)), arguments[1], *arguments[3:]))

    async def chunks(self, scope: Scope, state: RoundRobinState, skip: int = 0) -> Stage:
        listing = await self.access.listing(scope, self.paths)
        await scope.once(
            (self, "names"), lambda _: scope.work(self._check_names, listing, nbytes=256 * len(self.paths))
        )
        async for chunk in super().chunks(scope, state, skip):
            yield chunk

    def _check_names(self, listing: Listing) -> None:
        """A shard that is a folder, or a folder whose name is a pattern, would pair the lengths with other files."""
        names = iter(info.name for info in listing.files)
        for name in [*map(redact, self.paths), None]:
            if next(names, None) != name:
                raise NotFoundError(
                    f"{name or redact(self.paths[-1])} must be one file, but it is a folder or is read as a pattern. "
                    "Restore the shard, or give the folder a name without * ? [ ] { }."
                )
