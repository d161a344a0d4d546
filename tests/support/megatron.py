"""Megatron's token files, written from their layout with none of the example's code, and that example."""

import runpy
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "megatron_tokens.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))

STRUCT_CODES = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 6: "d", 7: "f", 8: "H"}


def pair(sequences, code=8, multimodal=False):
    """The bytes of the .bin and the .idx. Each sequence is a document."""
    tokens, lengths, offsets = bytearray(), bytearray(), bytearray()
    for sequence in sequences:
        lengths += struct.pack("<i", len(sequence))
        offsets += struct.pack("<q", len(tokens))
        tokens += struct.pack(f"<{len(sequence)}{STRUCT_CODES[code]}", *sequence.tolist())
    count = len(sequences)
    header = b"MMIDIDX" + bytes(2) + struct.pack("<Q", 1) + bytes([code]) + struct.pack("<QQ", count, count + 1)
    documents = struct.pack(f"<{count + 1}q", *range(count + 1))
    return bytes(tokens), header + lengths + offsets + documents + bytes(count * multimodal)


def write_pair(prefix, sequences, **layout):
    for suffix, data in zip((".bin", ".idx"), pair(sequences, **layout), strict=True):
        prefix.with_suffix(suffix).write_bytes(data)
    return sequences


def random_sequences(seed, count, dtype="uint16", longest=6):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 128, length).astype(dtype) for length in rng.integers(0, longest + 1, count)]
