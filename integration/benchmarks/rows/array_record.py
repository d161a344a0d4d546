"""Reading ArrayRecord."""

GROUPS = []
