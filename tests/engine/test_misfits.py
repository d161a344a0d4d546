"""States that were made up, checksum and all."""

import pytest

import aiorecords as ar
from aiorecords.engine import state as states

START = [None, 0]
NUMBERS = ar.range(9)


def made_up(dataset, **changes):
    state = dataset.iterator().state_dict() | changes
    header = states._header(state["pipeline"], state["epoch"], state["seeds"], state.get("resized"))
    return state | {"checksum": states._checksum([state["mark"], state["breaks"]], header)}


@pytest.mark.parametrize(
    "changes",
    [
        {"pipeline": []},
        {"pipeline": [1]},
        {"epoch": "1"},
        {"seeds": []},
        {"seeds": [None]},
        {"breaks": []},
        {"breaks": {"/shuffle": ["a"]}},
        {"resized": 1},
        {"resized": {"seed": 1, "turn": 0, "cuts": {"0": [[[2**40, 0]]]}}},
    ],
    ids=str,
)
def test_a_field_of_the_wrong_form_is_refused_at_once(changes):
    dataset = NUMBERS.shuffle(3)
    with pytest.raises(ar.CheckpointError):
        dataset.iterator(made_up(dataset, **changes))


@pytest.mark.parametrize(
    ("dataset", "mark"),
    [
        (NUMBERS.batch(2), 7),
        (NUMBERS.batch(2), [[None, "a"], 0]),
        (NUMBERS.shuffle(3, seed=1), [START, 2**40, 0, 0]),
        (NUMBERS.window(2), [START, 5, 2]),
        (NUMBERS.shuffle(3, seed=1), [[None, 4], 4, 5, 0]),
        (NUMBERS.repeat(2), [-(2**40), START]),
        (NUMBERS.scan(0, lambda state, x: (state, x)), [START, []]),
        (NUMBERS.interleave(ar.range, 2), [[START, 0], 0, 2, 0, [], []]),
        (NUMBERS.interleave(ar.range, 2), [[START, 9], 9, 0, 0, [[0, *START]] * 10, []]),
    ],
    ids=str,
)
def test_a_mark_that_no_stage_made_is_a_checkpoint_error(dataset, mark):
    with pytest.raises(ar.CheckpointError, match="cannot start from"):
        next(dataset.iterator(made_up(dataset, mark=mark)))


def test_a_break_that_the_replay_passes_over_is_a_checkpoint_error_and_no_hang():
    dataset = NUMBERS.shuffle(3, seed=1)
    with pytest.raises(ar.CheckpointError, match="cannot start from"):
        next(dataset.iterator(made_up(dataset, mark=[START, 0, 5, 0], breaks={"/shuffle": [4]})))


def test_a_function_that_fails_just_after_a_resume_keeps_its_own_error():
    with NUMBERS.map(abs).batch(2).iterator() as batches:
        next(batches)
        state = batches.state_dict()
    with pytest.raises(TypeError, match="has no len"):
        next(NUMBERS.map(len).batch(2).iterator(state))
