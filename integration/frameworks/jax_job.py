"""A JAX loop that is stopped halfway and resumed. Prints its accuracy, and how it differs from an unbroken one."""

import json
import sys
from itertools import islice

import jax
import jax.numpy as jnp

from integration.frameworks.support import fashion


def loss(weights, images, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(images @ weights), labels[:, None], axis=1).mean()


@jax.jit
def step(weights, batch):
    return weights - 0.1 * jax.grad(loss)(weights, *batch)


def main(base, storage_options):
    def train(weights, state=None, steps=None):
        with fashion(base, "train", storage_options).repeat(3).map(jax.device_put).iterator(state) as batches:
            for batch in islice(batches, steps):
                weights = step(weights, batch)
            return weights, json.loads(json.dumps(batches.state_dict()))

    unbroken, _ = train(jnp.zeros((784, 10)))
    resumed, _ = train(*train(jnp.zeros((784, 10)), steps=300))
    test = fashion(base, "t10k", storage_options)
    correct = sum(int(((images @ resumed).argmax(1) == labels).sum()) for images, labels in test)
    print(json.dumps({"accuracy": correct / 10_000, "difference": float(abs(unbroken - resumed).max())}))


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))
