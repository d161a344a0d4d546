"""Parquet files written by pyarrow, and its reading of them as the oracle."""

import datetime
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def parquet_bytes(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def write_ids(folder, counts, **options):
    """A file for each count, whose column `id` counts through all of them. Returns the paths."""
    paths, start = [], 0
    for number, count in enumerate(counts):
        paths.append(folder / f"part-{number:02}.parquet")
        paths[-1].write_bytes(parquet_bytes({"id": np.arange(start, start := start + count)}, **options))
    return paths


def ids(rows):
    return [int(row["id"]) for row in rows]


def as_python(value):
    """Our value or pyarrow's, in one form in which an integer differs from a float, and NaN equals itself."""
    if isinstance(value, dict):
        return {key: as_python(part) for key, part in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return list(map(as_python, value))
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        nanoseconds = getattr(value, "nanosecond", 0)
        return "time", int(np.datetime64(value, "ns").astype(np.int64)) + nanoseconds
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "duration", int(np.timedelta64(value, "ns").astype(np.int64))
    return repr(value.item() if isinstance(value, np.generic) else value)


def pyarrow_rows(path, columns=None):
    return as_python(pq.ParquetFile(path).read(columns).to_pylist())
