"""The fuzz targets pass on their seeds and on a few changes to them, so they cannot rot between two real runs."""

import random

import pytest

from integration.fuzz import targets
from integration.fuzz.mutation import mutated_json
from tests.support.tfrecords import flipped


@pytest.mark.parametrize("name", targets.NAMES)
def test_target_finds_nothing_near_its_seeds(name):
    target, rng = targets.load(name), random.Random(0)
    seeds = list(target.seeds())
    assert len(seeds) > 10
    for number, seed in enumerate(seeds):
        target.check(seed)
        target.check(mutated_json(seed, number) or flipped(seed, rng.randrange(len(seed)), 1 << rng.randrange(8)))
