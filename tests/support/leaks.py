"""For finding leaked threads and file descriptors."""

import contextlib
import os
import threading


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("aiorecords")}


def open_descriptors():
    """A set and not a count, since what an earlier test left to the collector may close at any time."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            found.add((number, os.fstat(number).st_ino))
    return found
