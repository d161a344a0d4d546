"""Serialized tensors and bare arrays. What parses must have the stored shape, and survive being stored again."""

from unittest import mock

import numpy as np

import aiorecords as ar
from aiorecords.formats.arrays import tensors
from aiorecords.formats.example.messages import TensorProto
from integration.fuzz.harness import SEPARATOR, controls, pick
from integration.fuzz.parsing import exact

NUMBER_TYPES = [name for name in tensors._TYPES if name not in ("bytes", "bfloat16")]
OUT_TYPES = [None] * len(tensors._TYPES) + list(tensors._TYPES)


def seeds():
    for name in NUMBER_TYPES:
        for shape in ((), (2, 3), (0, 4)):
            yield bytes(1) + ar.serialize_tensor(np.ones(shape, name))
    yield bytes(1) + SEPARATOR.join([ar.serialize_tensor([[b"a", b""], [b"bc", b"d"]])] * 2)
    shape = {"dim": [{"size": 2}, {"size": 2}]}
    yield bytes(1) + TensorProto(dtype=7, tensor_shape=shape, tensor_content=b"\1\0\2\1abcd").SerializeToString()
    for name, (number, field) in tensors._TYPES.items():
        values = [b"a", b"b"] if name == "bytes" else [True, False] if name == "bool" else [1, 0]
        yield bytes(1) + TensorProto(dtype=number, tensor_shape=shape, **{field: values}).SerializeToString()


def check(data):
    choice, body = controls(data, 1)
    values = body.split(SEPARATOR, 3)
    # At its real size, each input that comes near this limit would take seconds.
    with mock.patch.object(tensors, "MAX_REPEATED_BYTES", 4096):
        _check_tensors(values, pick(OUT_TYPES, choice))
    try:
        raw = ar.decode_raw(values, pick(NUMBER_TYPES, choice), fixed_length=pick([None, 16], choice // 32))
    except ar.ParseError:
        return
    assert raw.dtype == bool or choice // 32 % 2 or raw.tobytes() == b"".join(values)


def _check_tensors(values, out_type):
    try:
        arrays = [ar.parse_tensor(value, out_type) for value in values]
        stacked = ar.parse_tensor(values, out_type)
    except (ar.ParseError, ar.BatchError):
        return
    for number, (value, array) in enumerate(zip(values, arrays, strict=True)):
        message = TensorProto.FromString(value)
        assert list(array.shape) == [dimension.size for dimension in message.tensor_shape.dim]
        assert array.flags.writeable
        if array.size:  # An empty array of 2**50 rows is free, but not as nested lists.
            assert exact(array) == exact(stacked[number, ...]) == exact(ar.parse_tensor(ar.serialize_tensor(array)))
