"""The files that the cases read, and a form of elements that compares across processes."""

import gzip
import io
import re
import zlib
from pathlib import Path

import numpy as np
import PIL.Image

import aiorecords as ar

SHARDS = (range(17), range(17, 22), range(22, 47))
RECORD_BYTES = 50_000
"""Long enough for a file to span several chunks, and for the last one to be split between ranks by byte range."""

ID = {"id": ar.FixedLenFeature((), "int64")}
FEATURES = ID | {
    "absent": ar.FixedLenFeature((2,), "float32", default_value=[0.5, 1]),
    "name": ar.VarLenFeature("bytes"),
    "raw": ar.RawFeature((2,), "uint8"),
    "tokens": ar.FixedLenSequenceFeature((), "int64", allow_missing=True),
    "rows": ar.RaggedFeature("int64", "tokens", [ar.RaggedFeature.UniformRowLength(1)]),
    "sparse": ar.SparseFeature("tokens", "tokens", "int64", 10),
}
STEPS = {"steps": ar.FixedLenSequenceFeature((), "int64")}


def filler(number):
    return np.random.default_rng(number).bytes(RECORD_BYTES // 2).hex()


def example(number):
    tokens = np.arange(number % 5 + 1)
    values = {"id": number, "name": f"name-{number}.", "raw": bytes([number, 7]), "tokens": tokens}
    return values | {"text": filler(number)}


def png(number):
    file = io.BytesIO()
    PIL.Image.new("RGB", (8, 6), (number, 2 * number, 9)).save(file, "png")
    return file.getvalue()


def write_records(path, records, **options):
    with ar.TFRecordWriter(path, **options) as writer:
        for record in records:
            writer.write(record)


def write_once():
    """Into the current folder. States and cache keys hold the files' times, so every side reads the same copies."""
    if Path("data").exists():
        return
    Path("data").mkdir()
    for shard, numbers in enumerate(SHARDS):
        examples = list(map(example, numbers))
        write_records(f"data/indexed-{shard}.tfrecord", examples, index=True)
        for compression in ("none", "gzip", "zlib", "zstd"):
            write_records(f"data/{compression}-{shard}.tfrecord", examples, compression=compression)
        sequences = [ar.encode_sequence_example(example(n), {"steps": [[n]] * (n % 3 + 1)}) for n in numbers]
        write_records(f"data/sequences-{shard}.tfrecord", sequences)
        corrupt = bytearray(Path(f"data/none-{shard}.tfrecord").read_bytes())
        corrupt[RECORD_BYTES * 21 // 2 % len(corrupt)] ^= 1
        lines = "".join(f"{number} é {filler(number)}\r\n" for number in numbers)
        rows = "id,price,note\n" + "".join(f'{n},{n}.5,"é,\n{filler(n)}"\n' for n in numbers)
        files = {
            "corrupt-{}.tfrecord": corrupt,
            "lines-{}.txt": lines.encode(),
            "lines-{}.txt.gz": gzip.compress(lines.encode(), 1),
            "utf16-{}.txt": lines.encode("utf-16"),
            "latin-{}.txt": lines.encode("latin-1"),
            "rows-{}.csv": rows.encode(),
            "rows-{}.csv.gz": gzip.compress(rows.encode(), 1),
            "utf16-{}.csv": rows.encode("utf-16"),
            "german-{}.csv": ("Title\n" + rows.replace(",", ";").replace(".", ",")).encode(),
            "fixed-{}.bin": b"head" + "".join(map(filler, numbers)).encode() + b"end",
        }
        for name, content in files.items():
            Path("data", name.format(shard)).write_bytes(content)


def records(kind="none", **options):
    return ar.read_tfrecord(f"data/{kind}-?.tfrecord", **options)


def id_of(record):
    return int(re.search(rb"name-(\d+)", record)[1])


def ids(kind="none", **options):
    """Numbers that come in several chunks, which those of `ar.range` would not."""
    return records(kind, **options).map(id_of)


def plain(value):
    """Built-in values that keep the types, dtypes and shapes. A long string is shortened to its start and checksum."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, plain(value.tolist())
    if isinstance(value, bytes | str) and len(value) > 40:
        return value[:12], zlib.crc32(value if isinstance(value, bytes) else value.encode())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | ar.Dataset):
        return [type(value).__name__, *map(plain, value)]
    return value if isinstance(value, bytes | str | int | float | None) else repr(value)
