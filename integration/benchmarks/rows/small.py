"""Small things done often."""

GROUPS = []
