"""Running functions in worker processes. `ProcessPool` is the entry point."""
