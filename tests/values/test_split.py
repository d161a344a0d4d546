"""Batches and rows have the values of numpy's slices, whatever the array's type and memory, and outlive their chunk."""

import numpy as np
import pytest

import aiorecords as ar

ROWS = 300
NUMBERS = np.arange(ROWS * 1100).reshape(ROWS, 1100)
ARRAYS = {
    "narrow": NUMBERS[:, 0].astype(np.float32),
    "wide": NUMBERS,
    "rows of pages": np.tile(NUMBERS[:40], 8),
    "empty rows": np.zeros((ROWS, 0, 3)),
    "dates": NUMBERS[:, :50].astype("datetime64[s]"),
    "objects": NUMBERS[:, :2].astype(str).astype(object),
    "structured": np.rec.fromarrays([NUMBERS[:, 0], NUMBERS[:, 1]]).view(np.ndarray),
    "strided": NUMBERS[:, ::2],
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
@pytest.mark.parametrize("source", [ar.from_arrays, lambda array: ar.range(1).map(lambda _: array.copy("K")).unbatch()])
def test_parts_equal_slices_and_are_independent(array, source):
    rows = list(source(array))
    assert all(np.array_equal(row, wanted) for row, wanted in zip(rows, array, strict=True))
    for size in (1, 7, ROWS):
        batches = list(source(array).batch(size))
        for batch in batches[1::2]:
            batch[...] = batches[0][0]
        kept = batches[::2]
        del batches
        list(source(array).batch(size))  # Reuses and releases what the others left.
        for number, batch in enumerate(kept):
            assert batch.dtype == array.dtype and batch.flags.writeable
            assert np.array_equal(batch, array[2 * number * size :][:size])
