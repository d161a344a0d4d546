"""Reading only the start of some files, and mixing many sources."""

import itertools

import aiorecords as ar

from . import peers, schemas
from .ours import import_for, parsed
from .trial import Trial, over_batches

BATCH_SIZE = schemas.BATCH_SIZES["tabular"]


def first_batches(*, source, count, takes):
    import_for("http")
    batches = count // BATCH_SIZE
    return over_batches(lambda: parsed(source).take(batches) if takes else itertools.islice(parsed(source), batches))


def download_first(*, source, count):
    nbytes = sum(source["sizes"]) * count // source["records"]
    return peers.download(source={"plain_urls": source["plain_urls"][:1], "sizes": [nbytes], "records": count})


def weighted_mix(*, source, count, sources):
    def run():
        weights = [9 * max(1, sources - 1)] + [1] * (sources - 1)
        mixed = ar.mix([ar.read_tfrecord(source["paths"]) for _ in weights], weights, seed=1)
        return {"records": sum(map(len, itertools.islice(mixed.batch(BATCH_SIZE), count // BATCH_SIZE)))}

    import_for("http")
    return Trial(run, None)
