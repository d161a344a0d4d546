"""Reading Parquet."""

from ..formats.parquet import DOCUMENTS, LARGE_GROUPS, TABULAR
from .row import Files, Row, Side, remote_row, speed


def _tabular_row(name, title, work):
    peers = [
        Side(
            f"bare read_row_group, use_threads={threads}", "formats.parquet.row_groups", work, {"use_threads": threads}
        )
        for threads in (False, True)
    ]
    return Row(name, title, Side("aiorecords", "formats.parquet.our_batches", work), peers, speed(0.8))


def _tabular_rows():
    title = "Parquet, 40 numeric columns in batches of 1,024"
    yield (local := _tabular_row("parquet-tabular", title, Files(TABULAR, 8)))
    yield remote_row("parquet-tabular-remote", f"{title}, from a store", local.ours)
    yield _tabular_row("parquet-large-groups", f"{title}, from row groups of 200 MB", Files(LARGE_GROUPS, 6))


def _document_rows():
    title, ours = "Parquet, documents of 2 KB", Side("aiorecords", "formats.parquet.our_rows", Files(DOCUMENTS, 12))
    peer = Side("datasets streaming", "formats.parquet.hugging_face", Files(DOCUMENTS, 4))
    yield Row("parquet-documents", title, ours, [peer], speed(4))
    yield remote_row("parquet-documents-remote", f"{title}, from a store", ours)


GROUPS = [_tabular_rows, _document_rows]
