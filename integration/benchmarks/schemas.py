"""The columns of the benchmark data, and the functions that are mapped. Light, since pool workers import it."""

import numpy as np

TABULAR = {
    **{f"num_{index}": "float32" for index in range(13)},
    **{f"cat_{index}": "int64" for index in range(26)},
    "label": "int64",
}
WIDE = {f"{name}_{copy}": dtype for copy in range(10) for name, dtype in TABULAR.items()}
STRINGS = {f"text_{index}": "bytes" for index in range(40)}
CSV = {"id": "int64", **{f"x{index}": "float32" for index in range(8)}, "city": "str", "tag": "str", "note": "str"}
BATCH_SIZES = {"tabular": 1024, "wide": 1024, "strings": 1024, "mnist": 256, "tokens": 256, "jpeg": 64, "csv": 1024}
IMAGE_SIZE = (224, 224)
SHUFFLE_BUFFER = 10_000
ARRAY_BATCH_SIZE = 32
SMALL_BATCH_SIZE = 1024
WINDOW = 32
TINY_ROWS = 4


def tabular_columns(random, count):
    columns = {}
    for index, (name, dtype) in enumerate(TABULAR.items()):
        if dtype == "float32":
            columns[name] = random.standard_normal(count, np.float32)
        else:
            # Vocabularies from ten to a billion, so that varints take one to five bytes.
            columns[name] = random.integers(2 if name == "label" else 10 ** (1 + index % 9), size=count)
    return columns


def compute(value, *, loops):
    for step in range(loops):
        value = (value * 31 + step) % 1_000_003
    return value


def make_array(value):
    return np.full((*IMAGE_SIZE, 3), value, np.float32)


def torch_batch(value):
    import torch

    return torch.full((ARRAY_BATCH_SIZE, 8), value).numpy()


def unchanged(batch):
    return batch


def add_one(value):
    return value + 1


def double(value):
    return value * 2


def subtract_three(value):
    return value - 3


TRIVIAL_MAPS = (add_one, double, subtract_three)
