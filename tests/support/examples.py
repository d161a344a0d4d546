"""Examples written byte by byte, in usual and unusual wire forms, and parsed values in a form that `==` compares."""

import struct

import numpy as np

import aiorecords as ar

KINDS = {"bytes": 1, "float32": 2, "int64": 3}
LISTS = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


def varint(number, size=1):
    """At least `size` bytes long."""
    number &= 2**64 - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 7 * size), 7)]
    return bytes(group | 0x80 for group in groups[:-1]) + bytes(groups[-1:])


def sized(number, payload, size=1):
    return varint(number << 3 | 2) + varint(len(payload), size) + payload


def packed(dtype, values):
    """The fields of a list message."""
    if dtype == "bytes":
        return b"".join(sized(1, value) for value in values)
    run = struct.pack(f"<{len(values)}f", *values) if dtype == "float32" else b"".join(map(varint, values))
    return sized(1, run) if values else b""


def unpacked(dtype, values):
    if dtype == "bytes":
        return packed(dtype, values)
    return b"".join(b"\x0d" + struct.pack("<f", v) if dtype == "float32" else b"\x08" + varint(v) for v in values)


def feature(dtype, values):
    return b"" if dtype is None else sized(KINDS[dtype], packed(dtype, values))


def ints(*values):
    return feature("int64", values)


def floats(*values):
    return feature("float32", values)


def strings(*values):
    return feature("bytes", values)


def entry(key, value):
    return sized(1, sized(1, key.encode()) + sized(2, value))


def example(**features):
    return sized(1, b"".join(entry(key, value) for key, value in features.items()))


def sequence_example(context=(), **lists):
    entries = [entry(key, b"".join(sized(1, step) for step in steps)) for key, steps in lists.items()]
    return example(**dict(context)) + sized(2, b"".join(entries))


def random_values(rng, dtype, count):
    if dtype == "bytes":
        return [rng.randbytes(rng.choice([0, 1, 3, 9, 100, 130])) for _ in range(count)]
    if dtype == "float32":
        return np.float32([rng.choice([rng.gauss(0, 9), 0, -np.inf]) for _ in range(count)]).tolist()
    bits = rng.choice([[7], [7, 14, 21], range(65)])
    return [(rng.getrandbits(rng.choice(bits)) + 2**63) % 2**64 - 2**63 for _ in range(count)]


def odd_feature(rng, dtype, values):
    """A Feature that protobuf reads as `values`, in parts that each hold a list."""
    cuts = sorted(rng.randint(0, len(values)) for _ in range(3))
    a, b, c, d = (
        rng.choice([packed, unpacked])(dtype, values[start:stop])
        for start, stop in zip([0, *cuts], [*cuts, len(values)], strict=True)
    )
    other = rng.choice([kind for kind in KINDS if kind != dtype])
    discarded = [feature(dtype, values[:1]), feature(other, random_values(rng, other, 1))][: rng.choice([0, 2])]
    return [*discarded, sized(KINDS[dtype], a + b, rng.choice([1, 3])), sized(KINDS[dtype], c + d)]


def odd_entry(rng, key, parts):
    """A map entry whose value is `parts` joined. The value comes in two fields, and the key anywhere among them."""
    cut = rng.randint(0, len(parts))
    fields = [sized(2, b"".join(parts[:cut])), sized(2, b"".join(parts[cut:]))]
    fields.insert(rng.randint(0, 2), sized(1, key.encode(), rng.choice([1, 2])))
    return sized(1, sized(1, b"overridden") * rng.randint(0, 1) + b"".join(fields))


def stored(message):
    """The type and the values of a protobuf Feature."""
    kind = message.WhichOneof("kind")
    return (None, []) if kind is None else (LISTS[kind], list(getattr(message, kind).value))


def plain(value):
    """Nested lists, with the type and the shape of every array."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [type(value).__name__, *map(plain, value)]
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    values = np.where(np.isnan(array), "nan", array.astype(object)) if array.dtype.kind == "f" else array
    return array.dtype.name, array.shape, values.tolist()


def arrays_in(value):
    if isinstance(value, dict | tuple | list):
        return [array for part in (value.values() if isinstance(value, dict) else value) for array in arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def ragged_specs(dtypes):
    return {name: ar.RaggedFeature(dtype) for name, dtype in dtypes.items()}
