"""A random operator's seed and epoch count, which change although plans are immutable."""

import secrets
from dataclasses import dataclass, field


@dataclass(eq=False)
class RandomState:
    """Belongs to an operator whose output can differ from epoch to epoch, and so to every dataset built on it."""

    seed: int | None = None
    auto_seed: int = field(default_factory=lambda: secrets.randbits(48))
    """Used when `seed` is None. It fits a double, which is all that some JSON readers keep."""
    next_epochs: dict[str, int] = field(default_factory=dict)
    """By the shard that is taken downstream, so that several ranks in one process each count their own epochs."""
