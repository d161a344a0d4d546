"""Decoding records into Python values, without a feature spec."""

from typing import Any, NamedTuple

_DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


class FeatureValues(NamedTuple):
    dtype: str | None
    items: list[Any]


class DecodedRecord(NamedTuple):
    features: dict[str, FeatureValues]
    feature_lists: dict[str, list[FeatureValues]] | None = None
    """None for an Example."""


def decode_record(record: bytes) -> DecodedRecord | bytes:
    """The features of an Example or a SequenceExample, by name. Any other record is returned unchanged."""
    from google.protobuf.message import DecodeError

    from aiorecords.formats.example.messages import SequenceExample

    try:
        message = SequenceExample.FromString(record)  # An Example is one without lists.
    except (DecodeError, UnicodeDecodeError):
        return record
    # Almost any protobuf message parses as this one, with all its fields kept as unknown fields.
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        return record
    features = {name: _values(feature) for name, feature in sorted(message.context.feature.items())}
    if not message.HasField("feature_lists"):
        return DecodedRecord(features)
    lists = sorted(message.feature_lists.feature_list.items())
    return DecodedRecord(features, {name: [_values(step) for step in steps.feature] for name, steps in lists})


def _values(feature: Any) -> FeatureValues:
    kind = feature.WhichOneof("kind")
    return FeatureValues(_DTYPES[kind], list(getattr(feature, kind).value)) if kind else FeatureValues(None, [])
