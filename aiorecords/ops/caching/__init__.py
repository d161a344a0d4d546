"""Keeping a dataset's elements, in memory or on disk, for its later passes."""
