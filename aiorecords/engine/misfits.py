"""Marks that no stage made.

A state's checksum keeps out damage, but not a mark that was made up along with it. Stages take their marks apart
without checking them, so such a mark fails in one of Python's own ways, which is turned into `CheckpointError` here.
"""

from aiorecords.errors import CheckpointError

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


def explained(error: Exception, stage: str) -> Exception:
    """What to raise for an error that came while `stage` was opening at a mark."""
    # An error of a user's function has a note that names its step.
    if type(error) not in _SYMPTOMS or hasattr(error, "__notes__"):
        return error
    explanation = misfit(stage)
    explanation.__cause__ = error
    return explanation
