"""Keeping a dataset's elements, in memory or on disk, for later epochs."""
