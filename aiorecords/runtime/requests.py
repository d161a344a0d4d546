"""How many requests may be under way, by the cores and the descriptors that this process may use."""

import resource

from aiorecords.runtime.cores import usable_cores

REQUESTS_PER_CORE = 128
MAX_REQUESTS = 512
"""One event loop serves them all, so further cores do not help."""


def max_requests() -> int:
    """For the ranged reads of one reader."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    by_descriptors = descriptors // 3 if descriptors > 0 else MAX_REQUESTS
    return min(REQUESTS_PER_CORE * usable_cores(), by_descriptors, MAX_REQUESTS)


def max_files() -> int:
    """For files that are looked up or fetched whole, which may go on beside a reader's ranges."""
    return max(2, max_requests() // 2)
