"""A reader's list of files, and the fingerprint by which a checkpoint tells whether they are still the same."""

import hashlib
from typing import NamedTuple

from aiorecords import hashing
from aiorecords.engine import Scope
from aiorecords.engine.checkpoint.state import Count, restore
from aiorecords.errors import CheckpointError, SourceChangedError
from aiorecords.storage.source import FileInfo

PRIME = (1 << 53) - 111
"""Sums modulo this fit a double, which is all that some JSON readers keep."""


class ListingFingerprint(NamedTuple):
    """Its size does not grow with the number of files."""

    file_count: Count
    names: str
    total: int
    moment: int
    """The sum of the versions, weighted by file number. If one file changes, its number is Δmoment / Δtotal."""


class Listing:
    def __init__(self, files: list[FileInfo]) -> None:
        self.files = files
        names = hashlib.blake2b(digest_size=6)
        total = moment = 0
        for number, info in enumerate(files, 1):
            names.update(info.name.encode(errors="surrogatepass") + b"\0")
            version = version_digest(info)
            total += version
            moment += number * version
        self.fingerprint = ListingFingerprint(len(files), names.hexdigest(), total % PRIME, moment % PRIME)

    def check(self, scope: Scope, stored: object) -> None:
        """Raise unless `stored`, from a checkpoint, is None or the fingerprint of these same files."""
        if stored is None:
            return
        saved, now = restore(ListingFingerprint, stored, scope.metrics.name), self.fingerprint
        count, first = now.file_count, self.files[0].name
        if saved.file_count != count:
            raise CheckpointError(
                f"The state was taken over {saved.file_count} files, but the paths now give {count}, starting with "
                f"{first}. Restore the files, or start a new epoch with iterator(epoch=...)."
            )
        if not scope.run.check_files or saved == now:
            return
        if saved.names != now.names:
            raise CheckpointError(
                f"The state was taken over files with other names, or in another order, than the {count} starting with "
                f"{first}. If they are copies of the same data, pass check_files=False to iterator()."
            )
        number = (now.moment - saved.moment) * pow(now.total - saved.total, PRIME - 2, PRIME) % PRIME
        several = f"More than one of the {count} files starting with {first}"
        raise changed_since_checkpoint(self.files[number - 1].name if 0 < number <= count else several)


def version_digest(info: FileInfo) -> int:
    return hashing.digest(info.size, info.version) >> 24


def changed_since_checkpoint(name: str) -> SourceChangedError:
    return SourceChangedError(
        f"{name} has changed since the state was taken. Restore it, or start a new epoch with iterator(epoch=...). "
        "If only its time or its tag differs, pass check_files=False to iterator()."
    )
