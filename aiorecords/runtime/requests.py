"""Limits on concurrent requests, from the cores and file descriptors that this process may use."""

import resource

from aiorecords.runtime.cores import usable_cores

REQUESTS_PER_CORE = 128
MAX_REQUESTS = 512
"""One event loop serves them all, so further cores do not help."""
MAX_RECEIVERS = 8
"""Together they decrypt more than one event loop can request."""


def max_requests() -> int:
    """The most connections that this process may have open."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    by_descriptors = descriptors // 4 if descriptors > 0 else MAX_REQUESTS
    return min(REQUESTS_PER_CORE * usable_cores(), by_descriptors, MAX_REQUESTS)


def max_files() -> int:
    """The most files to stat or fetch whole at once. That leaves connections for the readers' blocks."""
    return max(2, max_requests() // 2)


def max_receivers() -> int:
    """The most threads that receive and decrypt one client's downloads."""
    return min(usable_cores(), MAX_RECEIVERS)
