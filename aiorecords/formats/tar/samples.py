"""WebDataset's rules: neighbouring members with one key form a sample, which is given only once it is surely whole.

A state always points at the start of a sample. Whatever is skipped from there on is reported once, when the next
sound sample starts, so a resume has nothing else to remember.
"""

import logging
from typing import Any

from aiorecords.errors import CorruptRecordError, DataError, ParseError
from aiorecords.formats.protocols import OnSkip, SplitterState
from aiorecords.formats.records import record_error
from aiorecords.formats.tar.fields import decode_field, decompress_field
from aiorecords.values.items import Objects

MAX_SAMPLE_HEADER_BYTES = 256 << 20
"""Bounds the number of a sample's fields and the length of their names."""
REMEMBERED_KEYS = 1 << 14

_FIELD_BYTES = 120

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

    def is_repeated(self, key: str) -> bool:
        digest = hash(key)
        if digest in self._first or digest in self._latest:
            return True
        if len(self._latest) == REMEMBERED_KEYS:
            self._first, self._latest = self._first or self._latest, set()
        self._latest.add(digest)
        return False


class SampleGrouper:
    """Makes samples of one shard's members. Its methods raise the error that ends the file."""

    def __init__(self, url: str, state: SplitterState, on_skip: OnSkip | None, decode: bool, max_bytes: int) -> None:
        self.state = state
        self.extra = state.extra
        """What the states of later samples will hold."""
        self.is_skipping = on_skip is not None
        self._url, self._on_skip, self._decode, self._max_bytes = url, on_skip, decode, max_bytes
        self._key: str | None = None
        self._sample: dict[str, Any] = {}
        self._bytes = self._header_bytes = 0
        self._error: DataError | None = None
        self._follows_gap = self._key_is_unsure = False
        self._ready: list[dict[str, Any]] = []
        self._ready_bytes = 0
        self._seen: _SeenKeys | None = _SeenKeys()
        self._has_seen_link = False

    def take(self) -> Objects:
        """The samples that have become whole."""
        ready, self._ready, self._ready_bytes = Objects(self._ready, self._ready_bytes), [], 0
        return ready

    def admit(self, name: str, has_long_name: bool, offset: int, header_bytes: int, size: int) -> str | None:
        """The field to `put` this member's data in, or None if it is not wanted."""
        if not (parts := split_name(name)):
            return None
        key, field = parts
        if key != self._key:
            self._change_key(key, has_long_name, offset)
        if self._error:
            return None
        self._bytes += size
        self._header_bytes += header_bytes
        if field in self._sample:
            self.reject(offset, f"{quoted(name)} repeats the field {quoted(field)} of its sample. Rename or remove it.")
        elif self._bytes > self._max_bytes:
            self._reject_size(offset, key)
        elif self._header_bytes > MAX_SAMPLE_HEADER_BYTES:
            self.reject(offset, f"the sample {quoted(key)} has too many members. Give them different keys.")
        else:
            return field
        return None

    def put(self, field: str, data: bytes) -> None:
        self._sample[field] = data

    def would_extend(self, name: str) -> bool:
        """Whether this member would be a further field of the present sample."""
        parts = split_name(name)
        return parts is not None and parts[0] == self._key and parts[1] not in self._sample

    def note_link(self, name: str) -> None:
        if not self._has_seen_link and split_name(name):
            self._has_seen_link = True
            advice = "To store their data, make the shard with tar --dereference --hard-dereference."
            log.warning("%s: links such as %s are left out of their samples. %s", self._url, quoted(name), advice)

    def reject(self, offset: int, problem: str, kind: type[DataError] = CorruptRecordError) -> None:
        """Give up the present sample."""
        self._error = self._error or record_error(kind, self._url, self.state.number, offset, problem)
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
            self._ready_bytes += self._bytes + _FIELD_BYTES * len(self._sample)
        self.state = SplitterState(offset, self.state.number + bool(self._error or self._sample), self.extra)
        self._key, self._sample, self._error, self._bytes, self._header_bytes = None, {}, None, 0, 0
        self._follows_gap = self._key_is_unsure = False

    def abandon(self) -> None:
        """Drop the present sample, for a reason that the caller reports."""
        self._sample = {}

    def end_archive(self, offset: int) -> None:
        if not self._follows_gap:  # Inside a lost member, zeros mean nothing.
            self.close(offset)

    def _change_key(self, key: str, has_long_name: bool, offset: int) -> None:
        if self._follows_gap or (self._key_is_unsure and has_long_name):
            # If a long name was lost in the gap, its member has a wrong key, and only the next shows the real one.
            self._key_is_unsure, self._follows_gap = self._follows_gap and not has_long_name, False
        else:
            self.close(offset)
            self._sample = {"__key__": key, "__url__": self._url}
            if self._seen and self._seen.is_repeated(key):
                self._seen = None
                log.warning(
                    "%s: the key %s comes again at byte %d, and starts another sample. If samples are scattered, they "
                    "will lack fields: make the shard with tar --sort=name.",
                    *(self._url, quoted(key), offset),
                )
        self._key = key

    def _decode_fields(self) -> None:
        sample, offset = self._sample, self.state.offset
        for field, data in list(sample.items())[2:]:
            try:
                if f".{field}".endswith(".gz"):
                    self._bytes -= len(data)
                    data = decompress_field(data, self._max_bytes - self._bytes)
                    self._bytes += len(data)
                    if self._bytes > self._max_bytes:
                        break
                sample[field] = decode_field(field, data)
            except ValueError as error:
                problem = f"the field {quoted(field)} of the sample {quoted(sample['__key__'])} {error}."
                break
        else:
            return
        if self._bytes > self._max_bytes:
            self._reject_size(offset, sample["__key__"])
        else:
            self.reject(offset, f"{problem} Repair it, or pass decode=False to get its bytes.", ParseError)

    def _reject_size(self, offset: int, key: str) -> None:
        problem = f"the sample {quoted(key)} has more than max_sample_bytes={self._max_bytes}."
        self.reject(offset, f"{problem} Raise that limit if samples this large are expected.")
