"""The same words in each format, as other libraries write them."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

import aiorecords as ar
from tests.support.tfrecords import framed

WORDS = [f"word {number}" for number in range(30)]


def parquet(words):
    buffer, options = io.BytesIO(), {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"txt": words}), buffer, row_group_size=10, write_statistics=False, **options)
    return buffer.getvalue()


def tar(words):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as shard:
        for number, word in enumerate(words):
            member = tarfile.TarInfo(f"{number:04}.txt")
            member.size = len(word.encode())
            shard.addfile(member, io.BytesIO(word.encode()))
    return buffer.getvalue()


WRITERS = {
    "tfrecord": lambda words: framed(ar.encode_example({"txt": word}) for word in words),
    "csv": lambda words: "".join(["n,txt\n", *(f'1,"{word}"\n' for word in words)]).encode(),
    "jsonl": lambda words: "".join(json.dumps({"txt": word}) + "\n" for word in words).encode(),
    "parquet": parquet,
    "tar": tar,
}


def texts(lines):
    values = [json.loads(line)["txt"] for line in lines.splitlines()]
    return [value[0] if isinstance(value, list) else value for value in values]
