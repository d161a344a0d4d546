"""What a record holds, in Python's own values, whichever message it is."""

from collections.abc import Generator
from typing import Any, NamedTuple

from aiorecords.cli.inputs import Inputs
from aiorecords.cli.scanning import by_file

_DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


class Values(NamedTuple):
    dtype: str | None
    items: list[Any]


class Contents(NamedTuple):
    features: dict[str, Values]
    feature_lists: dict[str, list[Values]] | None = None
    """None for an Example."""


def contents_of(record: bytes) -> Contents | bytes:
    """The features of an Example or a SequenceExample, by name. Any other record is given back as it is."""
    from google.protobuf.message import DecodeError

    from aiorecords.formats.example.messages import SequenceExample

    try:
        message = SequenceExample.FromString(record)  # An Example is one without lists.
    except (DecodeError, UnicodeDecodeError):
        return record
    # Almost any protobuf message parses as this one, with all that it holds set aside as unknown.
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        return record
    features = {name: _values(feature) for name, feature in sorted(message.context.feature.items())}
    if not message.HasField("feature_lists"):
        return Contents(features)
    lists = sorted(message.feature_lists.feature_list.items())
    return Contents(features, {name: [_values(step) for step in steps.feature] for name, steps in lists})


def _values(feature: Any) -> Values:
    kind = feature.WhichOneof("kind")
    return Values(_DTYPES[kind], list(getattr(feature, kind).value)) if kind else Values(None, [])


def placed_records(inputs: Inputs) -> Generator[tuple[str, bytes], None, None]:
    """Each record, after the words that say where it is."""
    with by_file(inputs) as files:
        for info, pieces in files:
            records = (record for piece in pieces for record in piece.records.tolist())
            for number, record in enumerate(records):
                yield f"{info.name}: record {number}", record
