"""A training and a validation iterator used in turn. Each keeps its place."""

from itertools import islice

import aiorecords as ar

training = ar.range(100).shuffle(100, seed=1).batch(10).repeat()
validation = ar.range(100, 130).batch(5).repeat()

trained, validated = [], []
with training.iterator() as train_batches, validation.iterator() as validation_batches:
    for _ in range(5):
        for batch in islice(train_batches, 2):
            trained += batch.tolist()
        validated += next(validation_batches).tolist()

assert sorted(trained) == list(range(100))
assert validated == list(range(100, 125))
