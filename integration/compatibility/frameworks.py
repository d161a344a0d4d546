"""States that pass through PyTorch's loader and Ray's actors. Ray needs a network namespace with only loopback."""

import os
from itertools import islice

from .data import ID, records


def batches():
    return records(shuffle_files=True, seed=1).shuffle(4, seed=1).batch(2).parse_example(ID)


def loader(num_workers, even):
    from torchdata.stateful_dataloader import StatefulDataLoader

    os.environ.update(RANK="1", WORLD_SIZE="2")
    return StatefulDataLoader(batches().to_torch(even=even), batch_size=None, num_workers=num_workers)


def actors():
    import ray

    if not ray.is_initialized():
        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
    return batches().distribute(2).iterator()


CASES = {
    "to_torch": lambda: loader(0, even=True),
    "to_torch with workers": lambda: loader(2, even=False),
    "to_torch with workers, padded": lambda: loader(2, even="pad"),
    "distribute": actors,
}


def store(name):
    source = CASES[name]()
    iterator = iter(source)
    list(islice(iterator, 5))
    return source.state_dict(), [batch["id"].tolist() for batch in iterator]


def load(name, state):
    source = CASES[name]()
    source.load_state_dict(state)
    return [batch["id"].tolist() for batch in source]
