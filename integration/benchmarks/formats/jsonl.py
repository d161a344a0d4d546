"""The documents of the JSON Lines rows, and both sides that read them one by one."""

import importlib
import json
import os
import tempfile

import numpy as np

from .. import data
from ..trial import Trial

WORDS_PER_DOCUMENT = 200, 460
VOCABULARY = 20_000


def _write(path, columns):
    with path.open("w", encoding="utf-8") as file:
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            print(json.dumps(dict(zip(columns, row, strict=True))), file=file)


def _documents(random, ids):
    """Like web text: about 2 KB, with line breaks and quotes, and a character beyond ASCII in every other one."""
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(random.choice(letters, random.integers(2, 9))) for _ in range(VOCABULARY)], object)
    words[:400] += ".\n"
    words[400:450] = '"' + words[400:450] + '"'
    words[450:470] += "\u2019s"
    words[470:490] += "é"
    texts = [" ".join(random.choice(words, count)) for count in random.integers(*WORDS_PER_DOCUMENT, len(ids))]
    urls = [
        f"https://example.org/{word}/{number}"
        for word, number in zip(random.choice(words[500:], len(ids)), ids, strict=True)
    ]
    return {"id": ids, "text": np.array(texts, object), "url": np.array(urls, object), "score": random.random(len(ids))}


DOCUMENTS = data.Data("jsonl-documents", "documents", _documents, 4, 12_288, ".jsonl", _write)


def ours(*, source):
    import aiorecords as ar

    from ..ours import import_for

    import_for(source["store"])
    importlib.import_module("msgspec")
    return over_rows(lambda: ar.read_jsonl(source["paths"], storage_options=source["storage_options"]))


def hugging_face(*, source, chunk_bytes):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=tempfile.gettempdir())
    import datasets

    rows = datasets.load_dataset("json", data_files=source["files"], streaming=True, chunksize=chunk_bytes)["train"]
    next(iter(rows))  # It imports much on first use. Only its side is built off the clock.
    return over_rows(lambda: rows)


def over_rows(build):
    def run():
        records = 0
        for _ in build():
            records += 1
        return {"records": records}

    def batches():
        rows = list(build())
        yield {
            name: np.array([row[name] for row in rows], object if name in ("text", "url") else None) for name in rows[0]
        }

    return Trial(run, batches)
