"""The operators, each in a file named for it. The readers are in reading/, and `distribute` is in adapters/."""
