"""Feed training loops from record files in cloud storage."""

from aiorecords.formats.csv.decode import decode_csv

__all__ = ["decode_csv"]
