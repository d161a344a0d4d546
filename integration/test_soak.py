"""Records arrive byte for byte while a fifth of all requests fail, and while a server crashes and comes back.

`make soak` sets AIORECORDS_SOAK=long, which injects at least 20,000 faults over the four stores.
"""

import concurrent.futures
import itertools
import os
import random
import time

import pytest

import aiorecords as ar
from integration.servers.proxy import FAULTS
from tests.support.shards import interleaved

FAULTS_PER_STORE = 5000 if os.environ.get("AIORECORDS_SOAK") == "long" else 40
MAX_EPOCHS = 5 * FAULTS_PER_STORE
# Waits are shortened so that hundreds of stalls fit in a test. The policy is otherwise the default one.
SHORT_TIMEOUTS = {"stall_seconds": 0.5, "backoff_seconds": 0.02}
CYCLE_LENGTHS = (1, 1, 4, 40)
OUTAGE_SECONDS = 3

pytestmark = pytest.mark.timeout(600 + FAULTS_PER_STORE)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Each file's name, content and records. The first two take several ranges, and some are empty."""
    import tensorflow as tf

    folder = tmp_path_factory.mktemp("soak")
    rng = random.Random(0)
    shards = {}
    for number in range(40):
        count, longest = (400, 100_000) if number < 2 else (number % 13 * 20, 2000)
        records = [rng.randbytes(rng.randrange(longest)) for _ in range(count)]
        path = folder / f"part-{number:02}"
        with tf.io.TFRecordWriter(str(path), "GZIP" if number % 4 == 1 else "") as writer:
            for record in records:
                writer.write(record)
        shards[path.name] = path.read_bytes(), records
    return shards


def assert_same(found, expected):
    for number, (record, original) in enumerate(itertools.zip_longest(found, expected)):
        if record != original:
            pytest.fail(f"Record {number} is not the one that was written.")


@pytest.mark.parametrize("store", ["http", "s3", "gs", "hdfs"], indirect=True)
def test_reading_is_exact_while_a_fifth_of_requests_fail(store, fault_proxy, shards):
    for name, (content, _) in shards.items():
        store.put(name, content)
    proxy = fault_proxy(store, seed=store.kind, fault_rate=0.2)
    flaky = store.through(proxy)
    paths = [flaky.url(name) for name in shards] if store.kind == "http" else flaky.url("part-*")
    streams = [records for _, records in shards.values()]

    def read_epochs(cycle_length):
        expected = interleaved(streams, cycle_length, 1)
        for _ in range(MAX_EPOCHS):
            # Built anew each time, so that listing meets faults too.
            options = flaky.storage_options | SHORT_TIMEOUTS
            assert_same(ar.read_tfrecord(paths, cycle_length=cycle_length, storage_options=options), expected)
            if proxy.counts.total() >= FAULTS_PER_STORE and proxy.counts.keys() == set(FAULTS):
                return
        pytest.fail(f"Only {proxy.counts} in {proxy.requests} requests: reads are not going through the proxy.")

    # At once, so that the iterators also share the process's connections.
    with concurrent.futures.ThreadPoolExecutor(len(CYCLE_LENGTHS)) as threads:
        list(threads.map(read_epochs, CYCLE_LENGTHS))
    print(f"\n{store.kind}: {proxy.counts.total()} faults in {proxy.requests} requests: {dict(proxy.counts)}")


@pytest.mark.parametrize("store", ["s3", "hdfs"], indirect=True)
def test_reading_is_exact_across_a_crash_and_restart_of_the_server(store, shards):
    content, records = shards["part-00"]
    copies = 40  # Three times the memory budget, so that prefetching cannot bridge the outage.
    paths = [store.put("part-00", content)] * copies
    server = store.server.namenode if store.kind == "hdfs" else store.server

    def restart_later():
        time.sleep(OUTAGE_SECONDS)
        server.start()

    dataset = ar.read_tfrecord(paths, storage_options=store.storage_options)
    with dataset.iterator() as found, concurrent.futures.ThreadPoolExecutor(1) as background:
        first = next(found)
        server.stop()
        restart = background.submit(restart_later)
        assert_same(itertools.chain([first], found), records * copies)
        restart.result()
        assert found.stats().retries > 0
