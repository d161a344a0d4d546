"""Reading JSON Lines."""

from ..formats.jsonl import DOCUMENTS
from .row import Files, Row, Side, remote_row, speed


def _jsonl_rows():
    title, ours = "JSON Lines, documents of 2 KB", Side("aiorecords", "formats.jsonl.ours", Files(DOCUMENTS, 24))
    peers = [
        Side(
            f"datasets streaming, chunks of {size} MiB",
            "formats.jsonl.hugging_face",
            Files(DOCUMENTS),
            {"chunk_bytes": size << 20},
        )
        for size in (1, 10)
    ]
    yield Row("jsonl", title, ours, peers, speed(8))
    yield remote_row("jsonl-remote", f"{title}, from a store", ours)


GROUPS = [_jsonl_rows]
