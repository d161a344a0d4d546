"""File objects and whole-file reads over any store."""
