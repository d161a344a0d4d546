"""Running functions in other processes."""
