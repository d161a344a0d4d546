"""Reading Parquet."""

GROUPS = []
