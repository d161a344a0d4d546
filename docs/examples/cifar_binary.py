"""Five files in CIFAR-10's binary layout: a label byte, then a 32 x 32 image, one colour after another."""

import tempfile

import numpy as np

import aiorecords as ar

RECORD_BYTES = 1 + 3 * 32 * 32


def decode(records):
    rows = ar.decode_raw(records, "uint8")
    return {"label": rows[:, 0], "image": rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)}


rng = np.random.default_rng(0)
labels = rng.integers(10, size=(5, 200), dtype=np.uint8)
images = rng.integers(256, size=(5, 200, 32, 32, 3), dtype=np.uint8)

with tempfile.TemporaryDirectory() as folder:
    for n in range(5):
        planes = images[n].transpose(0, 3, 1, 2).reshape(200, -1)
        np.column_stack([labels[n], planes]).tofile(f"{folder}/data_batch_{n + 1}.bin")

    dataset = ar.read_fixed(f"{folder}/data_batch_{{1..5}}.bin", RECORD_BYTES, cycle_length=5).batch(128).map(decode)
    batches = list(dataset)

# The five files took turns.
assert np.array_equal(np.concatenate([batch["label"] for batch in batches]), labels.T.ravel())
assert np.array_equal(
    np.concatenate([batch["image"] for batch in batches]), images.swapaxes(0, 1).reshape(-1, 32, 32, 3)
)
