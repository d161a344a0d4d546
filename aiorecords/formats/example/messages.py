"""The protobuf classes of `tf.train`, and the TensorProto that tensors are stored in.

They are defined in a descriptor pool of their own. In the default pool they would clash with TensorFlow's, whichever
was imported second. Importing this module imports protobuf.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# Each field is "[repeated|map|oneof] type name number". Types in capitals are messages.
_MESSAGES = {
    "BytesList": ["repeated bytes value 1"],
    "FloatList": ["repeated float value 1"],
    "Int64List": ["repeated int64 value 1"],
    "Feature": ["oneof BytesList bytes_list 1", "oneof FloatList float_list 2", "oneof Int64List int64_list 3"],
    "Features": ["map Feature feature 1"],
    "FeatureList": ["repeated Feature feature 1"],
    "FeatureLists": ["map FeatureList feature_list 1"],
    "Example": ["Features features 1"],
    "SequenceExample": ["Features context 1", "FeatureLists feature_lists 2"],
    "Dim": ["int64 size 1"],
    "TensorShapeProto": ["repeated Dim dim 2", "bool unknown_rank 3"],
    "TensorProto": [
        "int32 dtype 1",
        "TensorShapeProto tensor_shape 2",
        "bytes tensor_content 4",
        "repeated float float_val 5",
        "repeated double double_val 6",
        "repeated int32 int_val 7",
        "repeated bytes string_val 8",
        "repeated float scomplex_val 9",
        "repeated int64 int64_val 10",
        "repeated bool bool_val 11",
        "repeated double dcomplex_val 12",
        "repeated int32 half_val 13",
        "repeated uint32 uint32_val 16",
        "repeated uint64 uint64_val 17",
    ],
}


def _add_field(message: Any, declaration: str) -> None:
    *labels, kind, name, number = declaration.split()
    field = message.field.add(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if labels in (["repeated"], ["map"]) else field.LABEL_OPTIONAL
    if labels == ["oneof"]:
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
    if labels == ["map"]:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry", options={"map_entry": True})
        _add_field(entry, "string key 1")
        _add_field(entry, f"{kind} value 2")
        kind = f"{message.name}.{entry.name}"
    if kind.islower():
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = field.TYPE_MESSAGE, f".tensorflow.{kind}"


def _build_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="aiorecords/messages.proto", package="tensorflow", syntax="proto3")
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declaration in declarations:
            _add_field(message, declaration)
    return message_factory.GetMessages([file])  # It makes a new pool.


def _message_class(name: str) -> Any:
    kind = _classes[f"tensorflow.{name}"]
    kind.__module__ = __name__  # where pickle will look for it
    return kind


_classes = _build_classes()

BytesList = _message_class("BytesList")
FloatList = _message_class("FloatList")
Int64List = _message_class("Int64List")
Feature = _message_class("Feature")
Features = _message_class("Features")
FeatureList = _message_class("FeatureList")
FeatureLists = _message_class("FeatureLists")
Example = _message_class("Example")
SequenceExample = _message_class("SequenceExample")
TensorProto = _message_class("TensorProto")
