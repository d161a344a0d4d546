"""Records to CSV or JSON Lines. A first read finds the columns, and which features always have one value."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aiorecords import fs
from aiorecords.cli import console
from aiorecords.cli.convert.to_examples import LocatedRecords
from aiorecords.cli.decoding import DecodedRecord, FeatureValues, decode_record
from aiorecords.cli.record_json import shortest_float32, to_line
from aiorecords.errors import EncodeError
from aiorecords.formats.compression.streams import compressor_for

Lines = Iterator[tuple[str, int]]
"""Blocks of text, each with the number of records in it."""

_USE_JSON = "CSV cannot hold that. Convert to .jsonl instead."
_LOOKS_NON_TEXT = re.compile(
    r"\s*([-+\u2212]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|[-+]?(inf(inity)?|nan)|true|false"
    r"|[#<]?n[/.]?a[.>]?|null|none|nil|\\N|--?|[?.])?\s*",
    re.IGNORECASE,
)
_NEEDS_QUOTES = re.compile(r"\A\s|\s\Z|[,;|\t]")
"""Unquoted, a reader might trim these, or take them for the file's delimiter."""
_BLOCK_CHARACTERS = 1 << 20

_log = logging.getLogger("aiorecords.convert")


def write(lines: Lines, url: str, compression: str, storage_options: Mapping[str, Any]) -> int:
    """Write the file atomically, and return its number of records."""
    compressor, total = None if compression == "none" else compressor_for(compression), 0
    with fs.open(url, "wb", storage_options=storage_options) as file, console.progress("Writing", "records") as advance:
        for line, count in lines:
            file.write(compressor.compress(line.encode()) if compressor else line.encode())
            total += count
            advance(count)
        if compressor:
            file.write(compressor.flush())
    return total


def _decode_all(records: LocatedRecords) -> Iterator[tuple[str, bytes, DecodedRecord | bytes]]:
    with console.progress("Checking", "records") as advance:
        for location, record in records():
            yield location, record, decode_record(record)
            advance(1)


def _add_names(order: dict[str, int], decoded: DecodedRecord, record: bytes) -> None:
    """Number the features in the order in which they are stored, which protobuf's maps forget."""

    def offset(name: str) -> tuple[bool, int]:
        key = name.encode()
        found = record.find(b"\n" + bytes([len(key)]) + key + b"\x12") if len(key) < 128 else -1
        return found < 0, found

    for name in sorted((name for name in decoded.features if name not in order), key=offset):
        order[name] = len(order)


def json_lines(records: LocatedRecords) -> Lines:
    order: dict[str, int] = {}
    listed: set[str] = set()
    dtypes: dict[str, str] = {}
    for _, record, decoded in _decode_all(records):
        if not isinstance(decoded, bytes):
            _add_names(order, decoded, record)
            for name, (dtype, items) in decoded.features.items():
                if len(items) != 1:
                    listed.add(name)
                if dtype and items and dtypes.setdefault(name, dtype) not in (dtype, "mixed"):
                    dtypes[name] = "mixed"
                    _log.warning("%r has several kinds. The lines keep them, but converting back needs one.", name)
    scalars = order.keys() - listed

    def line(record: bytes) -> str:
        decoded = decode_record(record)
        if isinstance(decoded, bytes):
            return to_line(decoded) + "\n"
        features = sorted(decoded.features.items(), key=lambda item: order.get(item[0], 0))
        single = {name for name, values in features if name in scalars and len(values.items) == 1}
        return to_line(decoded._replace(features=dict(features)), scalars=single) + "\n"

    return ((line(record), 1) for _, record in records())


def csv_lines(records: LocatedRecords, with_tabs: bool) -> Lines:
    names = _columns(records)
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t" if with_tabs else ",")
    quoting_writer = csv.writer(buffer, writer.dialect, quoting=csv.QUOTE_ALL)
    # A reader would take a name such as "#id" or "a;b" for a comment or a sign of another delimiter.
    has_plain_names = all(re.fullmatch(r"\w[\w/.-]*", name) for name in names)
    if names:
        (writer if has_plain_names else quoting_writer).writerow(names)

    def lines() -> Lines:
        count = 0
        for location, record in records():
            cells = _cells(location, decode_record(record))
            row = [cells.get(name, "") for name in names]
            (quoting_writer if any(map(_NEEDS_QUOTES.search, row)) else writer).writerow(row)
            count += 1
            if buffer.tell() > _BLOCK_CHARACTERS:
                yield buffer.getvalue(), count
                count = buffer.truncate(buffer.seek(0))
        yield buffer.getvalue(), count

    return lines()


def _columns(records: LocatedRecords) -> list[str]:
    order: dict[str, int] = {}
    texts: dict[str, int] = {}  # How many records have each feature as text,
    non_numeric: set[str] = set()  # and which of them ever hold more than a number.
    dtypes: dict[str, str | None] = {}
    count, first_blank, has_only_spaces = 0, None, False
    for location, record, decoded in _decode_all(records):
        cells = _cells(location, decoded)
        assert isinstance(decoded, DecodedRecord)
        _add_names(order, decoded, record)
        count += 1
        if not any(cell.strip() for cell in cells.values()):
            first_blank = first_blank or location
            has_only_spaces = has_only_spaces or any(cells.values())
        for name, values in decoded.features.items():
            if (dtype := dtypes.setdefault(name, values.dtype)) != values.dtype:
                raise EncodeError(f"{location}: {name!r} is {values.dtype} here, but {dtype} before. {_USE_JSON}")
            if values.dtype == "bytes":
                texts[name] = texts.get(name, 0) + 1
                if name not in non_numeric and not _LOOKS_NON_TEXT.fullmatch(cells[name]):
                    non_numeric.add(name)
    if first_blank and (len(order) != 1 or has_only_spaces):  # A lone "" is a row.
        raise EncodeError(f"{first_blank}: its row would be blank, and readers skip such a row. {_USE_JSON}")
    for name, seen in texts.items():
        if name not in non_numeric:
            _log.warning("%r is text that may be taken for numbers. To read it back, pass --type %s=str.", name, name)
        if seen < count:
            _log.warning("%r is missing from some records. In CSV that looks the same as empty text.", name)
    return list(order)


def _cells(location: str, decoded: DecodedRecord | bytes) -> dict[str, str]:
    if isinstance(decoded, bytes) or decoded.feature_lists is not None:
        kind = "not an Example" if isinstance(decoded, bytes) else "a SequenceExample"
        raise EncodeError(f"{location}: it is {kind}. {_USE_JSON}")
    return {name: _cell(location, name, values) for name, values in decoded.features.items()}


def _cell(location: str, name: str, values: FeatureValues) -> str:
    if not name or name != name.strip():
        raise EncodeError(f"{location}: the name {name!r} is empty, or has spaces around it. {_USE_JSON}")
    if len(values.items) != 1:
        raise EncodeError(f"{location}: {name!r} has {len(values.items)} values. {_USE_JSON}")
    (item,) = values.items
    if values.dtype != "bytes":
        return str(shortest_float32(item) if values.dtype == "float32" else item)
    try:
        return str(item, "utf-8")
    except UnicodeDecodeError:
        raise EncodeError(f"{location}: {name!r} is not UTF-8 text. {_USE_JSON}") from None
