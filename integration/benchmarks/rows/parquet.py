"""Reading Parquet."""

from ..formats.parquet import DOCUMENTS, TABULAR
from .row import Files, Row, Side, remote_row, speed


def _tabular_rows():
    title, work = "Parquet, 40 numeric columns in batches of 1,024", Files(TABULAR, 8)
    peers = [
        Side(
            f"bare read_row_group, use_threads={threads}", "formats.parquet.row_groups", work, {"use_threads": threads}
        )
        for threads in (False, True)
    ]
    ours = Side("aiorecords", "formats.parquet.our_batches", work)
    yield Row("parquet-tabular", title, ours, peers, speed(0.8))
    yield remote_row("parquet-tabular-remote", f"{title}, from a store", ours)


def _document_rows():
    title, ours = "Parquet, documents of 2 KB", Side("aiorecords", "formats.parquet.our_rows", Files(DOCUMENTS, 12))
    peer = Side("datasets streaming", "formats.parquet.hugging_face", Files(DOCUMENTS, 4))
    yield Row("parquet-documents", title, ours, [peer], speed(4))
    yield remote_row("parquet-documents-remote", f"{title}, from a store", ours)


GROUPS = [_tabular_rows, _document_rows]
