"""The files of the ArrayRecord rows, written by array_record with its default options, and the sides that read them."""

import itertools
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .. import data
from ..trial import over_elements
from . import jsonl


def _write(path, columns):
    from array_record.python.array_record_module import ArrayRecordWriter

    import aiorecords as ar

    records = [ar.encode_example(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    writer = ArrayRecordWriter(str(path), "")
    for record in records:
        writer.write(record)
    writer.close()
    return {"value": np.array(records, object)}


def _documents(random, ids):
    return {name: column for name, column in jsonl.DOCUMENTS.columns(random, ids).items() if name != "score"}


def _images(random, ids):
    """Neither side decodes them, so random bytes stand for JPEGs, which do not compress either."""
    return {"image": np.array([random.bytes(size) for size in random.integers(60_000, 160_000, len(ids))], object)}


TABULAR = data.Data("array-record-tabular", "tabular", data.TABULAR.columns, 4, 16_384, ".array_record", _write)
DOCUMENTS = data.Data("array-record-documents", "documents", _documents, 4, 8192, ".array_record", _write)
IMAGES = data.Data("array-record-images", "images", _images, 2, 500, ".array_record", _write)


def ours(*, source):
    import aiorecords as ar

    from ..ours import import_for

    import_for(source["store"])
    return _over_records(lambda: ar.read_array_record(source["paths"], storage_options=source["storage_options"]))


def with_array_record(*, source, batch_size=None, threads=0):
    """Whole files or batches of records, on the library's own pool, or else on `threads` that each read serially."""
    from array_record.python.array_record_module import ArrayRecordReader

    def reads():
        for path in source["files"]:
            reader = ArrayRecordReader(path, "max_parallelism:0" if threads else "")
            if batch_size is None:
                yield (reader.read_all,)
                continue
            count = reader.num_records()
            yield from ((reader.read, at, min(count, at + batch_size)) for at in range(0, count, batch_size))

    def lists():
        if not threads:
            yield from (read(*bounds) for read, *bounds in reads())
            return
        with ThreadPoolExecutor(threads) as pool:
            pending = deque()
            for read in reads():
                pending.append(pool.submit(*read))
                if len(pending) > threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return _over_records(lambda: itertools.chain.from_iterable(lists()))


def _over_records(build):
    return over_elements(build)._replace(batches=lambda: [{"value": np.array(list(build()), object)}])
