"""The files of the Parquet rows, written by pyarrow with its default encodings, and the sides that read them."""

import importlib
import os
import tempfile

from .. import data
from ..trial import Trial, over_batches
from . import jsonl

BATCH_SIZE = 1024


def _writer(group_rows):
    def write(path, columns):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=group_rows)

    return write


TABULAR = data.Data("parquet-tabular", "tabular", data.TABULAR.columns, 4, 262_144, ".parquet", _writer(65_536))
# With pyarrow's default row groups, each of which is larger than the budget.
LARGE_GROUPS = data.Data("parquet-large", "tabular", data.TABULAR.columns, 1, 1 << 20, ".parquet", _writer(None))
DOCUMENTS = data.Data("parquet-documents", "documents", jsonl.DOCUMENTS.columns, 4, 12_288, ".parquet", _writer(4096))


def _dataset(source):
    import aiorecords as ar

    from ..ours import import_for

    import_for(source["store"])
    importlib.import_module("aiorecords.formats.parquet.row_groups")
    return lambda: ar.read_parquet(source["paths"], storage_options=source["storage_options"])


def our_batches(*, source):
    build = _dataset(source)
    return over_batches(lambda: build().batch(BATCH_SIZE))


def our_rows(*, source):
    return jsonl.over_rows(_dataset(source))


def row_groups(*, source, use_threads):
    """Arrow tables, which are neither batched nor made into numpy arrays on the clock."""
    import pyarrow.parquet as pq

    def tables():
        for path in source["files"]:
            with pq.ParquetFile(path) as file:
                yield from (file.read_row_group(group, use_threads=use_threads) for group in range(file.num_row_groups))

    def batches():
        return ({name: table[name].to_numpy() for name in table.column_names} for table in tables())

    return Trial(lambda: {"records": sum(map(len, tables()))}, batches)


def hugging_face(*, source):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=tempfile.gettempdir())
    import datasets

    def build(files=source["files"]):
        return datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)

    list(build(source["files"][:1]))  # It imports much on first use, and a half-read scanner can hang the exit.
    return jsonl.over_rows(build)
