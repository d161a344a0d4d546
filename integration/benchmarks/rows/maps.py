"""Running a user's function."""

import functools
import timeit

from .. import schemas
from .row import Elements, Measure, Row, Side, mapped, our_side, speed


def _map_rows():
    seconds = min(timeit.repeat(lambda: schemas.compute(1, loops=10_000), number=1, repeat=20))
    loops = round(10_000 * 0.002 / seconds)
    work = Elements(4000, mapped(functools.partial(schemas.compute, loops=loops)))
    bare = Side("two bare processes", "peers.two_processes", work, {"loops": loops})
    yield Row(
        "pool-compute", "map(workers=2), 2 ms of Python", our_side("compute", work, loops=loops), [bare], speed(0.9)
    )

    work = Elements(6400, mapped(schemas.make_array))
    for name, batched in (("pool-arrays", False), ("pool-arrays-batched", True)):
        title = (
            f"map(workers=2) to 600 KB arrays, {f'in batches of {schemas.ARRAY_BATCH_SIZE}' if batched else 'singly'}"
        )
        loader = Side("DataLoader", "peers.data_loader", work, {"batched": batched})
        yield Row(name, title, our_side("arrays", work, batched=batched), [loader], speed(1.2))

    # The peers get fewer elements, or they would take minutes. Each still runs for seconds.
    expected = mapped(lambda value: (value + 1) * 2 - 3)
    peers = [
        Side("grain", "peers.grain_maps", Elements(300_000, expected)),
        Side("tf.data", "tfdata.trivial_maps", Elements(60_000, expected), {"prefetch": False}),
        Side("tf.data, prefetched", "tfdata.trivial_maps", Elements(60_000, expected), {"prefetch": True}),
    ]
    ours = our_side("trivial_maps", Elements(3_000_000, expected))
    yield Row("trivial-maps", "three trivial maps on single elements", ours, peers, speed(10))


def _persistent_rows():
    work = Elements(20, None)
    ours, peer = Side("aiorecords", "many.persistent_workers", work), Side("DataLoader", "many.persistent_loader", work)
    measures = [Measure("epoch_seconds", "s/epoch", at_most=0.05, is_difference=True)]
    yield Row("pool-persistent", "a later epoch of 16 batches from workers that use torch", ours, [peer], measures)


GROUPS = [_map_rows, _persistent_rows]
