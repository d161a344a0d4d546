"""Reading TFDS folders."""

from ..formats.tfds_folder import FOLDER
from .row import Files, Row, Side, speed


def _tfds_rows():
    ours = Side("aiorecords", "formats.tfds.ours", Files(FOLDER, 100))
    # TFDS gets less to read, and still runs for seconds.
    peers = [
        Side(
            f"tfds.as_numpy, {label}",
            "formats.tfds.with_tfds",
            Files(FOLDER, 4),
            {"parallel": label == "parallel"},
        )
        for label in ("parallel", "sequential")
    ]
    yield Row("tfds", "A TFDS folder of 6 scalars and 3 small tensors, in batches", ours, peers, speed(5))


GROUPS = [_tfds_rows]
