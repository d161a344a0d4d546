"""`features.json`, in its present form and its older ones, flattened to the leaves that an Example stores.

No class that the file names is imported: a feature is known by the kind of its content.
"""

import math
from typing import Any, NamedTuple

from aiorecords.formats.example.features import MAX_VALUES
from aiorecords.formats.tfds.messages import (
    InvalidTfds,
    Message,
    field_at,
    integer,
    parse_message,
    shown,
    typed,
    value_at,
)

MAX_DEPTH = 32
MAX_RANK = 24
MAX_NODES = 10_000
MAX_KEY_CHARS = 4096
MAX_ENCODED_VALUES = 1 << 56
"""numpy cannot make even an empty array of a much larger shape."""

DTYPES = {"bool", "string", "bfloat16", "float16", "float32", "float64"}
DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}

_KINDS = {
    "featuresDict": ("FeaturesDict",),
    "sequence": ("Sequence", "Dataset"),
    "tensor": ("Tensor", "Scalar", "TensorFeature"),
    "classLabel": ("ClassLabel",),
    "image": ("Image", "LabeledImage", "ImageFeature"),
    "video": ("Video", "VideoFeature"),
    "audio": ("Audio", "AudioFeature"),
    "boundingBox": ("BBoxFeature", "BoundingBoxFeature"),
    "text": ("Text", "TextFeature"),
    "translation": ("Translation", "TranslationVariableLanguages", "TranslationFeature"),
}
"""The key of each kind of content, and the classes, Python's or protobuf's, by which older files name it."""
_KIND_OF_CLASS = {name: kind for kind, names in _KINDS.items() for name in names}

Dimensions = tuple[int | None, ...]


class Leaf(NamedTuple):
    path: tuple[str, ...]
    lengths: Dimensions
    """Of the sequences that it lies in, outermost first."""
    kind: str
    dtype: str
    shape: Dimensions = ()
    """Of one item of those sequences."""
    encoding: str = "none"
    """"none", "bytes", "zlib" or "image"."""
    is_optional: bool = False
    num_classes: int | None = None

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def stores_shape(self) -> bool:
        return self.encoding != "image" and self.shape.count(None) > 1

    @property
    def labels_file(self) -> str:
        return "-".join(name.replace("/", ".") for name in self.path) + ".labels.txt"


class FeatureTree(NamedTuple):
    structure: dict[str, Any]
    """Nested dicts like an element's, with the index of each leaf."""
    leaves: tuple[Leaf, ...]


def parse_features(message: Message) -> FeatureTree:
    flattener = _Flattener()
    structure = flattener.node(message, (), (), 0)
    if not isinstance(structure, dict) or not flattener.leaves:
        raise InvalidTfds("it must describe a dict with at least one feature.")
    return FeatureTree(structure, tuple(flattener.leaves.values()))


def parse_class_names(data: bytes) -> list[str]:
    try:
        lines = data.decode().replace("\r", "\n").split("\n")
    except UnicodeDecodeError as error:
        raise InvalidTfds(f"it is not UTF-8 ({error}).") from None
    return list(filter(None, map(str.strip, lines)))


class _FeatureProblem(InvalidTfds):
    """One that names its feature already."""


class _Flattener:
    def __init__(self) -> None:
        self.leaves: dict[str, Leaf] = {}
        self._nodes = 0

    def node(self, node: object, path: tuple[str, ...], lengths: Dimensions, depth: int) -> Any:
        """The structure of `node`, whose leaves it adds."""
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES or sum(map(len, path)) > MAX_KEY_CHARS:
            raise _FeatureProblem(
                f"it passes a limit of {MAX_DEPTH} levels, {MAX_NODES:,} features or {MAX_KEY_CHARS} characters a name."
            )
        try:
            return self._content(*_unwrapped(typed("a feature", node, dict)), path, lengths, depth + 1)
        except _FeatureProblem:
            raise
        except InvalidTfds as problem:
            raise _FeatureProblem(f"feature {shown('/'.join(path))}: {problem}" if path else str(problem)) from None

    def _content(
        self, kind: str, class_name: str, content: Message, path: tuple[str, ...], lengths: Dimensions, depth: int
    ) -> Any:
        if kind == "sequence":
            # Protobuf leaves out a length of 0, and so do people who write the file by hand for one that varies.
            return self.node(content.get("feature"), path, (*lengths, _dimension(content.get("length")) or None), depth)
        if kind == "translation":
            if field_at(content, "variableLanguagesPerExample", False) or class_name == "TranslationVariableLanguages":
                names, lengths = ["language", "translation"], (*lengths, None)
            else:
                names = [typed("a language", name, str) for name in field_at(content, "languages", list[object]())]
            children: Message = {name: {"text": {}} for name in names}
        elif kind == "featuresDict":
            inner = content.get("features")
            # The oldest form has no such wrapper, but may have a feature of that name.
            is_wrapped = len(content) == 1 and isinstance(inner, dict) and not isinstance(inner.get("type"), str)
            children = content["features"] if is_wrapped else content
        else:
            return self._add(_leaf(kind, content, path, lengths))
        return {name: self.node(children[name], (*path, name), lengths, depth) for name in sorted(children)}

    def _add(self, leaf: Leaf) -> int:
        sizes = leaf.lengths + leaf.shape
        if leaf.key in self.leaves:
            raise InvalidTfds("another feature is stored under the same name.")
        if any("\ud800" <= character <= "\udfff" for character in leaf.key):
            raise InvalidTfds("its name is not valid Unicode.")
        is_plain = leaf.encoding == "none"
        if len(sizes) > MAX_RANK or math.prod(filter(None, sizes)) > (MAX_VALUES if is_plain else MAX_ENCODED_VALUES):
            raise InvalidTfds(f"its shape {shown(sizes)} is more than a record can hold.")
        # The number of values tells one size. Only sequences of sequences store their lengths.
        if is_plain and (None in leaf.shape if len(leaf.lengths) > 1 else sizes.count(None) > 1):
            raise InvalidTfds(f"its shape {sizes} has unknown sizes that no record can tell. It needs an encoding.")
        self.leaves[leaf.key] = leaf
        return len(self.leaves) - 1


def _unwrapped(node: Message) -> tuple[str, str, Message]:
    """The kind of a feature, the name of its class, and its content."""
    class_name = (field_at(node, "type", "") or field_at(node, "pythonClassName", "")).rpartition(".")[2]
    if kind := next((kind for kind in _KINDS if value_at(node, kind) is not None), None):
        return kind, class_name, field_at(node, kind, Message())
    content = node.get("content") if "type" in node else field_at(node, "jsonFeature", Message()).get("json")
    kind = _KIND_OF_CLASS.get(field_at(node, "protoCls", "").rpartition(".")[2] or class_name)
    if kind is None or content is None:
        raise InvalidTfds(
            f"only its own code knows how the class {shown(class_name)} is stored. "
            "Read the shards with read_tfrecord or read_array_record, and parse_example."
        )
    return kind, class_name, parse_message(content) if isinstance(content, str) else typed("content", content, dict)


def _leaf(kind: str, content: Message, path: tuple[str, ...], lengths: Dimensions) -> Leaf:
    if kind == "text":
        has_tokens = field_at(content, "useEncoder", False)
        return Leaf(path, lengths, kind, "int64", (None,)) if has_tokens else Leaf(path, lengths, kind, "string")
    if kind == "classLabel":
        return Leaf(path, lengths, "class_label", "int64", num_classes=_class_count(value_at(content, "numClasses")))
    if kind == "boundingBox":
        return Leaf(path, lengths, "bounding_box", "float32", (4,))
    if kind in ("image", "video"):
        return _image_leaf(kind, content, path, lengths)
    if kind == "audio" and field_at(content, "lazyDecode", False):
        return Leaf(path, lengths, kind, "string")
    dtype, encoding = field_at(content, "dtype", ""), field_at(content, "encoding", "").lower() or "none"
    if dtype not in DTYPES:
        raise InvalidTfds(f"its dtype is {shown(dtype)}, and not one of {', '.join(sorted(DTYPES))}.")
    if encoding not in (("none",) if dtype == "string" else ("none", "bytes", "zlib")):
        raise InvalidTfds(f"there is no encoding {shown(encoding)} for {dtype}.")
    return Leaf(path, lengths, kind, dtype, _shape(content), encoding, field_at(content, "optional", False))


def _image_leaf(kind: str, content: Message, path: tuple[str, ...], lengths: Dimensions) -> Leaf:
    shape, dtype = _shape(content), field_at(content, "dtype", "") or "uint8"
    if kind == "video":
        lengths, shape = (*lengths, shape[0] if shape else None), shape[1:]
    if dtype not in ("uint8", "uint16", "float32"):
        raise InvalidTfds(f"an image is uint8, uint16 or float32, not {shown(dtype)}.")
    # The oldest form has the count or the names themselves in `labels`.
    label, labels = value_at(content, "label"), content.get("labels")
    if label is not None:
        labels = value_at(typed("label", label, dict), "numClasses") or 0
    count = _class_count(len(labels) if isinstance(labels, list) else labels) if labels is not None else None
    return Leaf(path, lengths, kind, dtype, shape or (None, None, 3), "image", num_classes=count)


def _class_count(value: object) -> int:
    return integer("the number of classes", value or 0, 0, (1 << 63) - 1)


def _shape(content: Message) -> Dimensions:
    shape = content.get("shape") or []
    sizes = field_at(shape, "dimensions", list[object]()) if isinstance(shape, dict) else typed("shape", shape, list)
    return tuple(map(_dimension, sizes))


def _dimension(value: object) -> int | None:
    size = -1 if value is None else integer("a size", value, -1, MAX_VALUES)
    return None if size == -1 else size
