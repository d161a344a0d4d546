"""Seeds, and the only part of a plan that changes: which epoch comes next."""

import secrets
from dataclasses import dataclass, field

SHARED_SEED = 0
"""Stands in for a missing seed where processes must agree: ranks that each drew their own would overlap."""


@dataclass(eq=False)
class Draws:
    """Belongs to an operator whose output can differ from epoch to epoch, and so to every dataset built on it."""

    seed: int | None = None
    drawn_seed: int = field(default_factory=lambda: secrets.randbits(48))
    """Stands in for a missing seed. It fits a double, which is all that some JSON readers keep."""
    next_epochs: dict[str, int] = field(default_factory=dict)
    """For each way of splitting the data downstream, so that ranks in one process each count their own passes."""
