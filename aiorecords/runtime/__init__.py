"""Thread pools, background event loops, and limits that follow from the cores and file descriptors of the process."""
