"""The one memory budget of a running pipeline.

The budget limits only work that runs ahead. What the consumer needs next always goes on, so nothing can deadlock.
"""

from dataclasses import dataclass

DEFAULT_BYTES = 256 << 20


@dataclass(slots=True)
class Share:
    """The part of the budget for one purpose."""

    limit: int
    used: int = 0
    users: int = 0

    @property
    def fair_bytes(self) -> int:
        return self.limit // max(1, self.users)


class Budget:
    """Downloads and queues have separate shares, or eager downloads would leave the parsers no room to overlap.

    The last sixteenth is for the chunks that stages have in hand.
    """

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self.downloads = Share(total_bytes * 12 // 16)
        self.queues = Share(total_bytes * 2 // 16)
        self.delivery_bytes = total_bytes // 16
        self.peak_bytes = 0

    @property
    def used_bytes(self) -> int:
        return self.downloads.used + self.queues.used

    def charge(self, share: Share, nbytes: int) -> None:
        """Count `nbytes` more against `share`, or fewer if it is negative."""
        share.used += nbytes
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
