"""What a `Storage` has asked of the network."""

from dataclasses import dataclass


@dataclass(slots=True)
class StorageCounters:
    """Running totals. Local files add nothing to them."""

    requests: int = 0
    retries: int = 0
    hedges: int = 0
    """Second requests for a range that was far slower than its peers."""
    bytes_downloaded: int = 0
    first_byte_seconds: float = 0.0
    """The sum, over `first_byte_count` replies, of the wait for a download to begin."""
    first_byte_count: int = 0
