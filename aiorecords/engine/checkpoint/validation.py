"""Marks that no stage made.

A state's checksum keeps out damage, but not a mark that was made up along with it. One of the wrong shape fails in
one of Python's own ways when its stage takes it apart, and `explained` turns that into `CheckpointError`. A wrong
number could do its harm at any later time, so a stage passes each count in its mark to `check_counts` as it opens.
"""

import math

from aiorecords.errors import CheckpointError

MAX_COUNT = 1 << 62
"""More elements or bytes than can ever pass, with room left to count on in 64 bits."""

_SYMPTOMS = (
    AssertionError,
    AttributeError,
    IndexError,
    KeyError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
    ZeroDivisionError,
)


def misfit(stage: str) -> CheckpointError:
    return CheckpointError(
        f"The state holds a place that {stage} cannot start from. Store it whole, as state_dict() returned it, "
        "or start a new pass with iterator(epoch=...)."
    )


def input_ended() -> CheckpointError:
    return CheckpointError("The input ends before the place of the checkpoint, so it is not the same data.")


def check_counts(stage: str, *counts: object, below: float = MAX_COUNT) -> None:
    if not all(type(count) is int and 0 <= count < below for count in counts):
        raise misfit(stage)


def check_skip(stage: str, count: object) -> None:
    """For a count that includes skipped elements. It has no bound, as `range` skips any number at no cost."""
    check_counts(stage, count, below=math.inf)


def explained(error: Exception, stage: str) -> Exception:
    """What to raise for an error that came while `stage` was opening at a mark."""
    # An error of a user's function has a note that names its step.
    if type(error) not in _SYMPTOMS or hasattr(error, "__notes__"):
        return error
    explanation = misfit(stage)
    explanation.__cause__ = error
    return explanation
