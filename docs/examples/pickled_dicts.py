"""Files in a format of your own: `read_files` fetches them, and your function decodes them.

aiorecords never unpickles data itself. Unpickling runs code from the file, so do it only with files that you trust.
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import aiorecords as ar

with tempfile.TemporaryDirectory() as folder:
    for n in range(6):
        ids = np.arange(10 * n, 10 * n + 10)
        Path(folder, f"part-{n}.pkl").write_bytes(pickle.dumps({"id": ids, "square": ids**2}))

    dataset = (
        ar.read_files(f"{folder}/*.pkl").map(lambda file: pickle.loads(file["data"]), workers=2).unbatch().batch(25)
    )
    batches = list(dataset)

assert [len(batch["id"]) for batch in batches] == [25, 25, 10]
assert np.concatenate([batch["square"] for batch in batches]).tolist() == [n * n for n in range(60)]
