"""Feed training loops from record files in cloud storage."""

from typing import TYPE_CHECKING, Any

from aiorecords.formats.csv.decode import decode_csv
from aiorecords.formats.encode import encode_example, encode_sequence_example
from aiorecords.formats.example import parse_example, parse_sequence_example
from aiorecords.formats.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    RawFeature,
    SparseFeature,
    VarLenFeature,
)
from aiorecords.formats.image import decode_image
from aiorecords.formats.tensors import decode_raw, parse_tensor, serialize_tensor
from aiorecords.values.composite import Ragged, Sparse
from aiorecords.writers import TFRecordWriter, awrite_tfrecords, write_tfrecords

if TYPE_CHECKING:
    from aiorecords.formats.messages import (
        BytesList,
        Example,
        Feature,
        FeatureList,
        FeatureLists,
        Features,
        FloatList,
        Int64List,
        SequenceExample,
    )

__all__ = [
    "BytesList",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "FloatList",
    "Int64List",
    "Ragged",
    "RaggedFeature",
    "RawFeature",
    "SequenceExample",
    "Sparse",
    "SparseFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "awrite_tfrecords",
    "decode_csv",
    "decode_image",
    "decode_raw",
    "encode_example",
    "encode_sequence_example",
    "parse_example",
    "parse_sequence_example",
    "parse_tensor",
    "serialize_tensor",
    "write_tfrecords",
]

if not TYPE_CHECKING:  # A type checker would take it that every name exists.

    def __getattr__(name: str) -> Any:
        # The only public names not yet imported are the protobuf classes, and protobuf is slow to import.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from aiorecords.formats import messages

        return getattr(messages, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
