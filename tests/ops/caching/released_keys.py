"""Prints, as JSON, what stands for aiorecords' own code in the names of caches and in states.

released_keys.json holds what release 0.1.0 printed. Add to it only by running this file against that release.
"""

import functools
import json
import platform
import tempfile
import warnings
from pathlib import Path

import numpy as np

import aiorecords as ar
from aiorecords import Example, ParseError, decode_raw, parse_example
from aiorecords.ops.caching.fingerprint import Fingerprint

FEATURES = {
    "a": ar.FixedLenFeature((), "int64"),
    "b": ar.VarLenFeature("int64"),
    "c": ar.RaggedFeature("int64", "a", [ar.RaggedFeature.UniformRowLength(1)]),
    "d": ar.FixedLenSequenceFeature((), "int64", allow_missing=True),
}


def guarded(record):
    try:
        return parse_example(record, {"a": ar.FixedLenFeature((), "int64")})
    except ParseError:
        return None


def pipelines():
    numbers = ar.range(1, 5)
    records = ar.from_items([ar.encode_example({"a": 1})])
    rows = ar.from_items([np.arange(2, dtype="int64")])
    return {
        "module": records.map(lambda record: ar.parse_example(record, FEATURES)),
        "function": rows.map(ar.serialize_tensor),
        "imported names": records.map(guarded),
        "partial": records.map(functools.partial(decode_raw, out_type="uint8")),
        "message": records.map(lambda record: Example.FromString(record).ByteSize()),
        "operator": records.batch(1).parse_example(FEATURES),
        "reader": numbers.skip(4).flat_map(ar.read_text).concatenate(numbers),
        "interleave": numbers.interleave(ar.range, 2),
        "random_map": numbers.random_map(lambda number, rng: number, seed=1),
        "take_while": numbers.take_while(bool),
        "scan": numbers.scan(0, divmod),
        "window": numbers.window(2).flat_map(lambda window: window),
        "group_by_window": numbers.group_by_window(bool, lambda key, group: group, 2),
        "buckets": rows.bucket_by_sequence_length(len, [3], [1, 1], drop_remainder=True),
        "generator": ar.from_generator(range, args=[3]),
        "composite": ar.from_items([ar.Ragged(np.arange(2, dtype="int64"), np.array([0, 2], "int64"))]),
    }


def stored(dataset):
    """The name of its entry, without a key and with one, and the version that a state holds."""
    found = []
    for key in (None, "v1"):
        with tempfile.TemporaryDirectory() as folder:
            list(dataset.cache(folder, key=key))
            found += [entry.name for entry in Path(folder).glob("elements-v1/*")]
    with dataset.cache().iterator() as iterator:
        next(iterator)
        return " ".join([*found, str(iterator.state_dict()["mark"][2])])


def public_names():
    yield from {"ar": ar, "Dataset.batch": ar.Dataset.batch, "Sparse.to_dense": ar.Sparse.to_dense}.items()
    yield from ((name, getattr(ar, name)) for name in ar.__all__)
    yield from ((name, kind) for name, kind in vars(ar.RaggedFeature).items() if isinstance(kind, type))
    for module in (ar.fs, ar.aiofs):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "cache.. freezes")
    names = {name: Fingerprint(is_strict=True).of(value).hex()[:16] for name, value in public_names()}
    # Keys also follow the bytecode and the standard library.
    keys = {name: stored(dataset) for name, dataset in pipelines().items()}
    print(json.dumps({"names": names, platform.python_version(): keys}, indent=1))
