"""Threads, cores and descriptors: what the layers above need from the process that they run in."""
