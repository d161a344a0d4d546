"""A training script that is killed again and again sees exactly the batches of an unbroken run."""

import json
import random
import subprocess
import sys
import time

import numpy as np
import pytest

import aiorecords as ar

KILLS = 50

# Like a model's weights, the list of batches seen is saved in one step with the iterator's state.
SCRIPT = """
import hashlib, json, os, sys
import aiorecords as ar

folder, checkpoint, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
dataset = (
    ar.read_tfrecord(folder + "/shard-*", cycle_length=3, shuffle_files=True, seed=7)
    .shuffle(300, seed=7)
    .batch(16)
    .parse_example({"id": ar.FixedLenFeature((), "int64")})
    .filter(lambda batch: batch["id"][0] % 7, workers=workers)
    .random_map(lambda batch, rng: batch["id"] + rng.random(), seed=7, workers=workers)
    .repeat(4)
)
saved = json.load(open(checkpoint)) if os.path.exists(checkpoint) else {"state": None, "seen": []}
with dataset.iterator(state=saved["state"]) as batches:
    for batch in batches:
        saved["seen"].append(hashlib.sha256(batch).hexdigest()[:12])
        saved["state"] = batches.state_dict()
        with open(checkpoint + ".new", "w") as file:
            json.dump(saved, file)
        os.replace(checkpoint + ".new", checkpoint)
        print(flush=True)
        sys.stdin.read(1)
"""


@pytest.mark.timeout(600)
def test_fifty_kills_lose_and_repeat_nothing(tmp_path):
    for shard in range(8):
        with ar.TFRecordWriter(tmp_path / f"shard-{shard}", compression="gzip" if shard % 3 == 0 else None) as writer:
            writer.write_batch(
                {"id": 1000 * shard + np.arange(300 + 40 * shard), "pad": [b"x" * 3000] * (300 + 40 * shard)}
            )

    def command(checkpoint, workers):
        return [sys.executable, "-c", SCRIPT, str(tmp_path), str(tmp_path / checkpoint), str(workers)]

    def seen(checkpoint):
        return json.loads((tmp_path / checkpoint).read_text())["seen"]

    def finish(checkpoint):
        subprocess.run(command(checkpoint, 0), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return seen(checkpoint)

    unbroken = finish("unbroken")
    rng = random.Random(0)
    for _ in range(KILLS):
        steps = rng.randint(1, 20)
        with subprocess.Popen(
            command("killed", rng.choice([0, 0, 1, 2])), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as run:
            # Each byte allows one more step, so the kill lands anywhere in the few steps after `steps`.
            run.stdin.write(b"." * (steps + 2))
            run.stdin.flush()
            for _ in range(steps):
                assert run.stdout.readline()
            time.sleep(rng.random() / 1000)
            run.kill()
    assert len(unbroken) // 2 < len(seen("killed")) < len(unbroken)
    assert finish("killed") == unbroken
