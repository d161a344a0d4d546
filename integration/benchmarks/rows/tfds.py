"""Reading TFDS folders."""

GROUPS = []
