import copy

from aiorecords.adapters.torch_epochs import EpochCounter, LoaderWorker, claim_epoch


def claim(counter, worker=None, rank="0"):
    with counter.of_rank(rank) as account:
        return claim_epoch(account, worker)


def test_workers_of_one_iteration_agree_even_if_every_iteration_has_the_same_seed():
    counter = EpochCounter()
    assert [claim(counter, LoaderWorker(number, [7])) for number in (0, 1, 1, 0, 0, 1)] == [0, 0, 1, 1, 2, 2]
    assert claim(counter) == 3


def test_two_loaders_may_start_at_once():
    counter = EpochCounter()
    arrivals = [LoaderWorker(0, [7]), LoaderWorker(1, [8]), LoaderWorker(1, [7]), LoaderWorker(0, [8])]
    assert [claim(counter, worker) for worker in arrivals] == [0, 1, 0, 1]


def test_ranks_and_copies_count_for_themselves():
    counter = EpochCounter()
    assert [claim(counter, rank=rank) for rank in "0011"] == [0, 1, 0, 1]
    other = copy.deepcopy(counter)
    assert [claim(other), claim(other), claim(counter)] == [2, 3, 2]
