"""The fuzz targets pass on their seeds and on a few changes to them, so they cannot rot between two real runs."""

import random
from importlib.util import find_spec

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


def test_every_module_that_guides_a_target_exists():
    missing = [name for names in targets.GUIDES.values() for name in names if not find_spec(f"aiorecords.{name}")]
    assert not missing
