import aiorecords as ar
from tests.support.pipelines import check_pipeline, check_random_pipeline
from tests.support.shards import write_shards


def test_gives_sorted_paths(tmp_path):
    paths, _ = write_shards(tmp_path, [1] * 3)
    check_pipeline(lambda: ar.list_files(tmp_path, shuffle=False), map(str, paths))


def test_shuffles_by_seed_and_epoch(tmp_path):
    write_shards(tmp_path, [1] * 8)
    check_random_pipeline(lambda: ar.list_files(tmp_path, seed=1))
