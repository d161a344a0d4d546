"""`dataset_info.json`: the splits, and the names and lengths of their shards."""

import re
from typing import NamedTuple

from aiorecords.formats.tfds.messages import InvalidTfds, Message, field_at, integer, shown, typed, value_at

DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
MAX_SHARDS = 1_000_000
MAX_SHARD_RECORDS = 1 << 40
MAX_NAME_CHARS = 1024

_VARIABLE = re.compile(r"\{(\w+)\}")
_PLAIN_PART = re.compile(r"(?!\.\.?\Z)[\w.,=+ -]+")
"""A part of a path that no store takes for a pattern, a query or another folder."""


class SplitInfo(NamedTuple):
    lengths: tuple[int, ...]
    template: str


class DatasetInfo(NamedTuple):
    name: str
    config: str
    version: str
    file_formats: tuple[str, ...]
    """The main one first."""
    splits: dict[str, SplitInfo]

    def shard_name(self, split: str, index: int, file_format: str) -> str:
        """The shard's path within the folder."""
        lengths, template = self.splits[split]
        count = f"{len(lengths):05}"
        number = str(index).zfill(len(count))
        values = {"DATASET": self.name, "SPLIT": split, "FILEFORMAT": file_format, "NUM_SHARDS": count}
        values |= {"SHARD_INDEX": number, "SHARD_X_OF_Y": f"{number}-of-{count}"}
        # Not str.format, which would let a template reach attributes, or pad to any width.
        name = _VARIABLE.sub(lambda match: values.get(match[1], match[0]), template)
        if len(name) > MAX_NAME_CHARS or not all(map(_PLAIN_PART.fullmatch, name.split("/"))):
            raise InvalidTfds(
                f"it names the shard {shown(name)}. A shard must lie within the folder, and its name may have only "
                "letters, digits, spaces and . , = + - _"
            )
        return name


def parse_dataset_info(message: Message) -> DatasetInfo:
    if isinstance(message.get("splits"), dict) or "builder_name" in message:
        raise InvalidTfds("it is from Hugging Face's `datasets`, not from TFDS. Read that data with read_parquet.")
    splits: dict[str, SplitInfo] = {}
    for split in field_at(message, "splits", list[object]()):
        name = _name(split := typed("a split", split, dict), "name")
        if name in splits:
            raise InvalidTfds(f"it has two splits named {shown(name)}.")
        splits[name] = _parse_split(name, split)
    others = field_at(message, "alternativeFileFormats", list[object]())
    formats = field_at(message, "fileFormat", "") or "tfrecord", *(typed("a format", other, str) for other in others)
    return DatasetInfo(_name(message, "name"), _name(message, "configName"), _name(message, "version"), formats, splits)


def _parse_split(name: str, split: Message) -> SplitInfo:
    lengths = field_at(split, "shardLengths", list[object]())
    if not lengths and value_at(split, "numShards") and value_at(split, "statistics"):
        raise InvalidTfds(f"split {shown(name)} has no shardLengths. Prepare the data again with a newer TFDS.")
    if len(lengths) > MAX_SHARDS:
        raise InvalidTfds(f"split {shown(name)} has more than {MAX_SHARDS:,} shards.")
    template = _name(split, "filepathTemplate") or DEFAULT_TEMPLATE
    if len(lengths) > 1 and not {"SHARD_INDEX", "SHARD_X_OF_Y"} & set(_VARIABLE.findall(template)):
        raise InvalidTfds(f"the filepathTemplate {shown(template)} gives every shard of {shown(name)} the same name.")
    return SplitInfo(tuple(integer("a shard's length", length, 0, MAX_SHARD_RECORDS) for length in lengths), template)


def _name(message: Message, key: str) -> str:
    if len(text := field_at(message, key, "")) > MAX_NAME_CHARS or not text.isprintable():
        raise InvalidTfds(f"{key} must be at most {MAX_NAME_CHARS} printable characters, not {shown(text)}.")
    return text
