"""Parquet, decoded by pyarrow."""
