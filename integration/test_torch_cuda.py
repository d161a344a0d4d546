"""`to_torch` on a real accelerator. These tests need one, and so do not run in CI."""

import numpy as np
import pytest
import torch

import aiorecords as ar

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

ROW_VALUES = 1 << 20
BUSY_CYCLES = 20_000_000


def rows(count):
    return ar.range(count).map(lambda n: np.full(ROW_VALUES, n, np.int32))


def test_every_kind_of_leaf_arrives_on_the_device():
    ragged = ar.Ragged(np.arange(3), np.array([0, 1, 3]))
    element = {"x": np.ones((2, 2), np.float32), "n": np.int64(3), "text": np.array([b"a"], object), "r": ragged}
    (moved,) = ar.from_items([element]).to_torch(device="cuda")
    assert all(tensor.is_cuda for tensor in (moved["x"], moved["n"], *moved["r"]))
    assert (moved["x"].sum().item(), moved["n"].item(), moved["text"]) == (4, 3, [b"a"])
    assert moved["r"].row_splits.tolist() == [0, 1, 3]


def test_pin_memory_pins_and_stays_on_the_host():
    assert [(row.is_pinned(), row[-1].item()) for row in rows(3).to_torch(pin_memory=True)] == [
        (True, n) for n in range(3)
    ]


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_step_that_lags_behind_the_loop_reads_its_own_batch(own_stream):
    """The loop drops each batch long before the device reads it, so a later copy could take its memory."""
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        bounds = []
        for row in rows(100).to_torch(device="cuda"):
            torch.cuda._sleep(BUSY_CYCLES)
            bounds.append(torch.stack([row.min(), row.max()]))
        assert torch.stack(bounds).tolist() == [[n, n] for n in range(100)]


def test_a_step_waits_for_a_copy_that_is_still_under_way():
    large = ar.range(12).map(lambda n: np.full(64 * ROW_VALUES, n, np.int32))
    lasts = [row[-1].clone() for row in large.to_torch(device="cuda")]
    assert torch.stack(lasts).tolist() == list(range(12))


def test_a_state_leaves_out_the_batch_that_is_being_copied():
    dataset = rows(6).to_torch(device="cuda")
    states = [dataset.state_dict() for _ in dataset]
    for step, state in enumerate(states, 1):
        dataset.load_state_dict(state)
        assert [row[0].item() for row in dataset] == list(range(step, 6))


def test_an_error_comes_after_the_batches_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for value in ar.range(5).map(lambda n: np.array([6 // (3 - n)])).to_torch(device="cuda"):
            seen.append(value.item())
    assert seen == [2, 3, 6]
