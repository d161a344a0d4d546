"""Dividing among ranks and then among workers, which needs no framework."""

import pytest

import aiorecords as ar
from aiorecords.ops.sharding.ranks_and_workers import has_equal_steps, rank_shard, worker_shard


@pytest.fixture(scope="module")
def ids(tmp_path_factory):
    """803 ids. One file ends close to the middle of the first rank's half, where an uneven split would cut."""
    folder, first = tmp_path_factory.mktemp("ids"), 0
    for number, count in enumerate([190, 7, 606]):
        (folder / f"{number}.txt").write_text("".join(f"{n}\n" for n in range(first, first + count)))
        first += count
    return lambda: ar.read_text(folder / "*.txt", cache_dir=folder / "cache").map(int)


def batches_by_rank(build, num_workers, partition=None, even=False):
    plans = [rank_shard(build(rank)._plan, rank, 2, partition, even) for rank in range(2)]
    return [
        [batch for n in range(num_workers) for batch in ar.Dataset(worker_shard(plan, n, num_workers))]
        for plan in plans
    ]


def flat(ranks):
    return sorted(int(n) for batches in ranks for batch in batches for n in batch)


@pytest.mark.parametrize("num_workers", [1, 3])
@pytest.mark.parametrize(
    "split", [lambda ds, rank: ds, lambda ds, rank: ds.partition(rank, 2), lambda ds, rank: ds.shard(2, rank)]
)
def test_each_record_comes_once_whoever_splits(ids, split, num_workers):
    assert flat(batches_by_rank(lambda rank: split(ids().shuffle(50), rank).batch(8), num_workers)) == list(range(803))


@pytest.mark.parametrize("num_workers", [1, 2, 3])
@pytest.mark.parametrize(
    "group",
    [
        lambda ds: ds.batch(7),
        lambda ds: ds.filter(lambda n: n > 100).batch(8),
        lambda ds: ds.bucket_by_sequence_length(lambda n: n, [100], [2, 50]),
    ],
)
def test_even_ranks_take_equal_steps_with_any_workers(ids, group, num_workers):
    first, second = batches_by_rank(lambda _: group(ids()), num_workers, even=True)
    assert len(first) == len(second) > 0
    assert len(set(flat([first, second]))) == len(flat([first, second]))


@pytest.mark.parametrize(
    "dataset", [ar.range(10).shard(5, 0), ar.mix([ar.range(10).partition(0, 2), ar.range(10)], [1, 1])]
)
def test_a_split_of_unclear_purpose_must_be_explained(dataset):
    with pytest.raises(ar.ArgumentError, match="partition=False"):
        rank_shard(dataset._plan, 0, 2, None, False)
    assert rank_shard(dataset._plan, 0, 2, False, False) is dataset._plan


def test_a_subset_made_by_shard_can_be_divided():
    assert flat(batches_by_rank(lambda _: ar.range(40).shard(5, 0).batch(3), 1, True)) == list(range(0, 40, 5))


def test_even_is_not_ignored_on_a_dataset_that_is_split_unevenly():
    with pytest.raises(ar.ArgumentError, match="pass even= to its partition"):
        rank_shard(ar.range(9).partition(0, 2)._plan, 0, 2, None, True)
    with pytest.raises(ar.ArgumentError, match="nothing to even out"):
        rank_shard(ar.range(9)._plan, 0, 2, False, True)


@pytest.mark.parametrize(
    ("build", "is_equal"),
    [
        (lambda ds: ds.batch(2), True),
        (lambda ds: ds.partition(0, 2).batch(2), False),
        (lambda ds: ds.partition(0, 2).take(500), False),
        (lambda ds: ds.partition(0, 2).filter(bool).repeat().batch(2), True),
        (lambda ds: ds.partition(0, 2).repeat().take(500), True),
        (lambda ds: ds.partition(0, 2, even="pad").shuffle(4).batch(2), True),
        (lambda ds: ds.partition(0, 2, even=True).filter(bool), False),
        (lambda ds: ds.filter(bool).partition(0, 2, even=True), True),
    ],
)
def test_uneven_steps_are_foreseen(ids, build, is_equal):
    assert has_equal_steps(build(ids())._plan) == is_equal
