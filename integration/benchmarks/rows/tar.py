"""Reading WebDataset shards."""

from ..formats.tar import SHARDS
from .row import Files, Row, Side, remote_row, speed


def _tar_rows():
    title = "tar with PAX headers: a 20 KB image and two small members"
    ours = Side("aiorecords", "formats.tar.ours", Files(SHARDS, 16))
    # webdataset gets less to read, and still runs for seconds.
    peers = [
        Side(f"webdataset, {count} workers", "formats.tar.with_webdataset", Files(SHARDS, 4), {"workers": count})
        for count in (0, 2)
    ]
    yield Row("tar", title, ours, peers, speed(10))
    yield remote_row("tar-remote", f"{title}, from a store", ours)


GROUPS = [_tar_rows]
