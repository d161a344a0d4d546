"""Sequences of different lengths, stored as SequenceExamples and batched with padding."""

import tempfile

import aiorecords as ar

SENTENCES = [[1, 2, 3], [4, 5, 1], [1, 2], [7], [3, 3, 3, 3]]
CONTEXT = {"length": ar.FixedLenFeature((), "int64")}
SEQUENCE = {"tokens": ar.FixedLenSequenceFeature((), "int64")}

with tempfile.TemporaryDirectory() as folder:
    records = (ar.encode_sequence_example({"length": len(tokens)}, {"tokens": tokens}) for tokens in SENTENCES)
    shards = ar.write_tfrecords(records, f"{folder}/sentences")

    parsed = ar.read_tfrecord(shards).parse_sequence_example(CONTEXT, SEQUENCE)
    batches = list(parsed.map(lambda parts: parts[0] | parts[1]).padded_batch(3, padding_values={"tokens": -1}))

assert [batch["length"].tolist() for batch in batches] == [[3, 3, 2], [1, 4]]
assert batches[0]["tokens"].tolist() == [[1, 2, 3], [4, 5, 1], [1, 2, -1]]
assert batches[1]["tokens"].tolist() == [[7, -1, -1, -1], [3, 3, 3, 3]]
