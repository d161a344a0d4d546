"""Eight processes fill one cache while some are killed at random, and every one that ends has the right records."""

import hashlib
import json
import random
import subprocess
import sys
import time

import pytest

from aiorecords.ops.caching.maintenance import list_entries
from tests.support.shards import serve_folder, write_shards

READER = """
import hashlib, json, sys, time
import aiorecords as ar
form, folder, memory_bytes, *urls = sys.argv[1:]
ar.ops.caching.disk.SEGMENT_BYTES = 500_000
options = {"shards": {"cache_dir": folder}, "bounded": {"cache_dir": folder, "cache_bytes": 5_000_000}}
dataset = ar.read_tfrecord(urls, cycle_length=1, **options.get(form, {}))
if form == "elements":
    dataset = dataset.map(lambda record: (time.sleep(0.0002), record)[1]).cache(folder)
iterator, digest = dataset.iterator(memory_bytes=int(memory_bytes)), hashlib.sha256()
print(flush=True)
sys.stdin.readline()
for record in iterator:
    digest.update(record)
print(json.dumps([digest.hexdigest(), iterator.stats().cache_miss_bytes]))
"""


@pytest.mark.parametrize(("form", "kills"), [("shards", 0), ("shards", 4), ("bounded", 4), ("elements", 4)])
def test_eight_processes_fill_one_cache(tmp_path, form, kills):
    paths, records = write_shards(tmp_path, [300] * 8, padding=5000)
    expected = hashlib.sha256(b"".join(record for shard in records for record in shard)).hexdigest()
    total, folder, draw = sum(path.stat().st_size for path in paths), tmp_path / "cache", random.Random(form)

    def start():
        command = [sys.executable, "-c", READER, form, folder, str(draw.randrange(2, 9) << 20), *server.urls(paths)]
        return subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True)

    def missed_bytes(process):
        output, errors = process.communicate()
        assert not errors
        digest, missed = json.loads(output)
        assert digest == expected
        return missed

    with serve_folder(tmp_path) as server:
        server.before_reply = lambda name, start: time.sleep(0.03)
        processes = [start() for _ in range(8)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        for progress in sorted(draw.randrange(total * 3 // 4) for _ in range(kills)):
            while server.bytes_sent <= progress and processes[0].poll() is None:
                time.sleep(0.001)
            with processes.pop(draw.randrange(len(processes))) as victim:
                victim.kill()
        missed = sum(map(missed_bytes, processes))
        if form == "bounded":
            assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) <= 5_000_000
        else:
            assert missed_bytes(start()) == 0
            assert all(entry.is_complete for entry in list_entries(folder))
        if form == "shards":
            assert missed <= total if kills else missed == total
