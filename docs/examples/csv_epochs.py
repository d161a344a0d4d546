"""Three small CSV files, read by three readers in turn, in batches that wrap from one epoch into the next."""

import tempfile
from pathlib import Path

import aiorecords as ar

FILES = {
    "a.csv": "name,score\nalpha1,1\nalpha2,2\nalpha3,3\n",
    "b.csv": "name,score\nbee1,4\nbee2,\nbee3,6\n",
    "c.csv": "score,name\n7,sea1\n8,sea2\n9,sea3\n",
}

with tempfile.TemporaryDirectory() as folder:
    for name, text in FILES.items():
        Path(folder, name).write_text(text)

    # `name` is required, and a missing `score` is -1.
    batches = list(ar.read_csv(folder, {"name": str, "score": -1}, cycle_length=3).repeat(2).batch(5))

assert batches[1]["name"].tolist() == ["sea2", "alpha3", "bee3", "sea3", "alpha1"]
assert [batch["score"].tolist() for batch in batches] == [
    [1, 4, 7, 2, -1],
    [8, 3, 6, 9, 1],
    [4, 7, 2, -1, 8],
    [3, 6, 9],
]
