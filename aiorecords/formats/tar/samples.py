"""WebDataset's rules: neighbouring members with one key form a sample, which is given only once it is surely whole.

A state always points at the start of a sample. Whatever is skipped from there on is reported once, when the next
sound sample starts, so a resume has nothing else to remember.
"""

import logging
from typing import Any

from aiorecords._native import core
from aiorecords.errors import CorruptRecordError, DataError, ParseError
from aiorecords.formats.protocols import OnSkip, SplitterState
from aiorecords.formats.records import record_error
from aiorecords.formats.tar.fields import decode_field, decompress_field
from aiorecords.values.items import Objects
from aiorecords.values.nested import estimate_total_bytes

MAX_SAMPLE_HEADER_BYTES = 256 << 20
"""Bounds the number of a sample's fields and the length of their names."""
REMEMBERED_KEYS = 1 << 14
DECOMPRESSED_CHUNK_BYTES = 2 << 20
"""A block's `.gz` fields may hold a thousand times its size, so a chunk ends once they have given this much."""

log = logging.getLogger("aiorecords")


def split_name(name: str) -> tuple[str, str] | None:
    """The key and the field of a member, or None if it belongs to no sample."""
    base = name.rfind("/") + 1
    dot = name.find(".", base)
    # A hidden file has its folder for a key, unless that has a dot too.
    if dot <= 0 or (dot == base and "." in name[: base - 1].rpartition("/")[2]):
        return None
    if name.startswith("__") and name.partition("/")[0][2:].endswith("__"):
        return None
    return name[:dot], name[dot + 1 :].lower()


def quoted(name: str) -> str:
    """A name from a file, fit for a message."""
    return repr(name if len(name) <= 200 else f"{name[:100]}...{name[-100:]}")


class _SeenKeys:
    """Hashes of a shard's first keys and of its latest. However a large shard is scattered, some of those recur."""

    def __init__(self) -> None:
        self._first: set[int] = set()
        self._latest: set[int] = set()

    def repeated(self, keys: list[str]) -> str | None:
        """Remember `keys`, unless one of them has come before: then return that."""
        digests = set(map(hash, keys))
        if len(digests) < len(keys) or not (digests.isdisjoint(self._first) and digests.isdisjoint(self._latest)):
            return keys[0] if len(keys) == 1 else next(filter(None, (self.repeated([key]) for key in keys)), None)
        if len(self._latest) >= REMEMBERED_KEYS:
            self._first, self._latest = self._first or self._latest, set()
        self._latest |= digests
        return None


class SampleGrouper:
    """Makes samples of one shard's members. Its methods raise the error that ends the file."""

    def __init__(self, url: str, state: SplitterState, on_skip: OnSkip | None, decode: bool, max_bytes: int) -> None:
        self.offset, self.number = state.offset, state.number
        """Of the present sample."""
        self.is_skipping = on_skip is not None
        self._url, self._on_skip, self._decode, self._max_bytes = url, on_skip, decode, max_bytes
        self._key: str | None = None
        self._sample: dict[str, Any] = {}
        self._bytes = self._header_bytes = 0
        self._error: DataError | None = None
        self._follows_gap = self._key_is_unsure = False
        self._ready: list[dict[str, Any]] = []
        self._ready_bytes = self._decompressed_bytes = 0
        self._seen: _SeenKeys | None = _SeenKeys()
        self._has_seen_link = False

    @property
    def is_full(self) -> bool:
        """Whether to `take` the samples before making more."""
        return self._decompressed_bytes > DECOMPRESSED_CHUNK_BYTES

    def take(self) -> Objects:
        """The samples that have become whole."""
        ready, nbytes = self._ready, self._ready_bytes + self._decompressed_bytes
        self._ready, self._ready_bytes, self._decompressed_bytes = [], 0, 0
        if self._seen and (key := self._seen.repeated([sample["__key__"] for sample in ready])):
            self._seen = None
            advice = "make the shard with tar --sort=name, and without macOS's ._ files"
            problem = f"the key {quoted(key)} comes again after others, and starts another sample"
            log.warning("%s: %s. Scattered samples lack fields: %s.", self._url, problem, advice)
        # Parsed JSON is many times its text.
        return Objects(ready, max(nbytes, estimate_total_bytes(ready)) if self._decode else nbytes)

    def close_before(self, key: str, has_long_name: bool, offset: int) -> bool:
        """End the present sample, if the member at `offset` starts another."""
        if key == self._key:
            return False
        if self._follows_gap or (self._key_is_unsure and has_long_name):
            # If a long name was lost in the gap, its member has a wrong key, and only the next shows the real one.
            self._key, self._key_is_unsure, self._follows_gap = key, self._follows_gap and not has_long_name, False
            return False
        self.close(offset)
        return True

    def add_whole(self, data: memoryview) -> int:
        """Add the ordinary samples that `data` starts with, as `admit` and `put` would, and return their size."""
        start, limit = self.offset, min(self._max_bytes, MAX_SAMPLE_HEADER_BYTES)
        # Those that are too many to decode for this chunk are made again for the next, so it takes a few at a time.
        samples, ends = core.tar_samples(data[: 512 << 10] if self._decode else data, self._url, limit)
        if self._decode:
            for sample, end in zip(samples, ends, strict=True):
                if not self.is_full:
                    self._sample = sample
                    self.close(start + end)
        elif samples:
            self._ready += samples
            self._ready_bytes += ends[-1]
            self.offset, self.number = start + ends[-1], self.number + len(samples)
        return self.offset - start

    def admit(self, key: str, field: str, offset: int, header_bytes: int, size: int) -> bool:
        """Whether to `put` this member's data."""
        if self._key is None:
            self._key, self._sample = key, {"__key__": key, "__url__": self._url}
        self._bytes += size
        self._header_bytes += header_bytes
        if field in self._sample:
            self.reject(offset, f"the sample {quoted(key)} repeats the field {quoted(field)}. Rename or remove one.")
        elif self._bytes > self._max_bytes:
            self._reject_size(offset, key)
        elif self._header_bytes > MAX_SAMPLE_HEADER_BYTES:
            self.reject(offset, f"the sample {quoted(key)} has too many members. Give them different keys.")
        return not self._error

    def put(self, field: str, data: bytes) -> None:
        self._sample[field] = data

    def would_extend(self, name: str) -> bool:
        """Whether this member would be a further field of the present sample."""
        parts = split_name(name)
        return parts is not None and parts[0] == self._key and parts[1] not in self._sample

    def note_link(self, name: str) -> None:
        if not self._has_seen_link:
            self._has_seen_link = True
            advice = "To store their data, make the shard with tar --dereference --hard-dereference."
            log.warning("%s: links such as %s are left out of their samples. %s", self._url, quoted(name), advice)

    def reject(self, offset: int, problem: str, kind: type[DataError] = CorruptRecordError) -> None:
        """Give up the present sample."""
        self._error = self._error or record_error(kind, self._url, self.number, offset, problem)
        self._sample = {}
        if not self._on_skip:
            raise self._error

    def reject_gap(self, offset: int, problem: str) -> None:
        """Members are lost here, so the samples on both sides may be incomplete."""
        self.reject(offset, problem)
        self._key, self._follows_gap = None, True

    def close(self, offset: int) -> None:
        """End the present sample, before `offset`."""
        if self._decode and self._sample:
            self._decode_fields()
        if self._error and self._on_skip:
            self._on_skip(self._error)
        elif self._sample:
            self._ready.append(self._sample)
            self._ready_bytes += offset - self.offset  # Headers take about as much as Python's objects do.
        self.offset, self.number = offset, self.number + bool(self._error or self._sample)
        self._key, self._sample, self._error, self._bytes, self._header_bytes = None, {}, None, 0, 0
        self._follows_gap = self._key_is_unsure = False

    def abandon(self) -> None:
        """Drop the present sample, for a reason that the caller reports."""
        self._sample = {}

    def end_archive(self, offset: int) -> None:
        if not self._follows_gap:  # Inside a lost member, zeros mean nothing.
            self.close(offset)

    def _decode_fields(self) -> None:
        sample, key = self._sample, self._sample["__key__"]
        fields = list(sample.items())[2:]
        room = self._max_bytes - sum(len(data) for _, data in fields)
        try:
            for field, data in fields:
                if f".{field}".endswith(".gz"):
                    room += len(data)
                    data = decompress_field(data, room)
                    self._decompressed_bytes += len(data)
                    if (room := room - len(data)) < 0:
                        break
                sample[field] = decode_field(field, data)
        except ValueError as error:
            problem = f"the field {quoted(field)} of the sample {quoted(key)} {error}."
        else:
            return self._reject_size(self.offset, key) if room < 0 else None
        self.reject(self.offset, f"{problem} Repair it, or pass decode=False to get its bytes.", ParseError)

    def _reject_size(self, offset: int, key: str) -> None:
        problem = f"the sample {quoted(key)} has more than max_sample_bytes={self._max_bytes}."
        self.reject(offset, f"{problem} Raise that limit if samples this large are expected.")
