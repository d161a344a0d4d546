from pathlib import Path

import aiorecords as ar
from tests.support.tfrecords import framed


def pasted(output):
    names = {"ar": ar}
    exec(output[output.index("\n\n", output.rindex("present in")) :], names)
    return names


def test_schema_gives_kinds_lengths_presence_and_a_spec_that_parses(cli):
    rows = [{"it's": [1.0, 2.0], "tags": ["a"] * (n + 1), "mixed": [1, "a"][n % 2]} for n in range(4)]
    rows[3]["rare"] = 7
    Path("a").write_bytes(framed(map(ar.encode_example, rows)))
    result = cli("schema", "a")
    table = [" ".join(line.split()) for line in result.out.splitlines()]
    assert {"4 records.", "it's float32 2 all", "tags bytes 1 to 4 all", "rare int64 1 1 of 4"} <= set(table)
    assert "mixed bytes or int64 1 all" in table
    assert "'mixed'" in result.err
    (batch,) = ar.read_tfrecord("a").batch(4).parse_example(pasted(result.out)["features"])
    assert batch["it's"].shape == (4, 2)
    assert batch["rare"].values.tolist() == [7]
    assert "as a sample" in cli("schema", "a", "-n", 2).out


def test_schema_of_sequences_and_of_other_records(cli):
    Path("a").write_bytes(framed([ar.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3, 4]]})]))
    names = pasted(cli("schema", "a").out)
    assert names["context"] == {"id": ar.FixedLenFeature((), "int64")}
    assert names["sequence"] == {"steps": ar.FixedLenSequenceFeature((2,), "int64", allow_missing=True)}
    Path("b").write_bytes(framed([b"text"] * 3))
    assert "Neither an Example nor a SequenceExample: 3" in cli("schema", "b", "--all").out
