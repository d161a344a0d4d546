"""Network statistics of a `Storage`."""

from dataclasses import dataclass


@dataclass(slots=True)
class StorageCounters:
    """Running totals. Local files add nothing to them."""

    requests: int = 0
    retries: int = 0
    hedges: int = 0
    """Duplicate requests for ranges that were far slower than recent ones."""
    bytes_downloaded: int = 0
    first_byte_seconds: float = 0.0
    """The total time to first byte of `first_byte_count` responses."""
    first_byte_count: int = 0
