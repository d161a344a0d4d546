"""Reading ArrayRecord."""

from ..formats.array_record import DOCUMENTS, IMAGES, TABULAR
from .row import Files, Row, Side, speed


def _row(name, records, work, batch_sizes):
    """`read()` alone is left out: it is three to five times slower for small records, and no faster for large ones."""
    peers = [
        Side(
            f"array_record, {f'reads of {size}' if size else 'read_all'} on {threads or 'its own'} threads",
            "formats.array_record.with_array_record",
            work,
            {"batch_size": size, "threads": threads},
        )
        for size, threads in [(None, 0), *((size, 0) for size in batch_sizes), (batch_sizes[0], 2)]
    ]
    ours = Side("aiorecords", "formats.array_record.ours", work)
    return Row(name, f"ArrayRecord with its default options, {records}", ours, peers, speed(1.5))


def _array_record_rows():
    yield _row("array-record", "tabular Examples of 750 bytes", Files(TABULAR, 8), [4096])
    yield _row("array-record-documents", "documents of 2 KB", Files(DOCUMENTS, 6), [4096])
    yield _row("array-record-images", "images of 110 KB", Files(IMAGES, 12), [16, 64])


GROUPS = [_array_record_rows]
