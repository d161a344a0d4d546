"""The operators, each in the file that is named for it."""
